"""Running schedules on real processes."""
