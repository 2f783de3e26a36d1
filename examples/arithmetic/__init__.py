"""Turn a sentence of arithmetic into a line of Python."""
