"""Java to Python and back: learn from pairs, the compiler and the tests."""
