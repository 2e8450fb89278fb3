"""What programs pass and get back, where the core does not read it by itself."""
