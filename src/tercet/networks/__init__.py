"""Topologies, link parameters, routing and optical circuits."""
