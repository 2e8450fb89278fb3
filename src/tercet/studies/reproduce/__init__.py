"""The published evaluations, run again: one module for each paper."""
