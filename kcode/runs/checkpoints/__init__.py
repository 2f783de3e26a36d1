"""Checkpoints: Orbax's arrays, with a record that verifies them."""
