"""Proof that a schedule computes its collective."""
