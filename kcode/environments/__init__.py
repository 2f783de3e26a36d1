"""Kinds of task: how each is prompted, read back, judged and summarised. Imports no JAX."""
