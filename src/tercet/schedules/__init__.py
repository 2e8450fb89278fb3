"""What a schedule is, and what each collective must compute."""
