"""Text to Python: tune a model, run what it writes and report pass@k."""
