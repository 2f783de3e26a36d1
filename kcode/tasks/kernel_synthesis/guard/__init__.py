"""Keeps a model to the tokens that can still lead to a kernel that compiles."""
