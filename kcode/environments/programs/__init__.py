"""Python functions under tests, and scripts with cases of input and output."""
