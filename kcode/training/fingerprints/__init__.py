"""Fingerprints of a caller's functions and optimizers, which no flag describes."""
