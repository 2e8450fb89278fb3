"""From a schedule to the table that one rank runs. It is done once, and cached."""
