"""Translation between Java and Python, judged by the compiler and by tests."""
