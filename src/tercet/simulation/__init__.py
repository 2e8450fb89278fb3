"""How long a schedule takes on a network, and how long any schedule must take."""
