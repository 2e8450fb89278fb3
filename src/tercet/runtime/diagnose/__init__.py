"""What the ranks publish, put into words: errors, deadlocks, and where the time went."""
