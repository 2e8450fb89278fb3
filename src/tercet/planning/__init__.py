"""Searches that choose how a collective runs on a given network."""
