"""Runs as one HTML page, which needs no network and holds no script. Imports no JAX."""
