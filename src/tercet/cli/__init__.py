"""The command line: one file for each command, which parses and prints."""
