"""Tasks from a repository: write a function's body, and be judged by the project's own tests."""
