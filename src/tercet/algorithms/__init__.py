"""The catalogue of algorithms: one file for each family, and a registry."""
