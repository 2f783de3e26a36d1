"""Runs a repository's own pytest suite, with one of its functions replaced."""
