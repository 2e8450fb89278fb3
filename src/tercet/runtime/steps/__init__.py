"""Collectives of several operations. Each is a generator that adds stages to its request."""
