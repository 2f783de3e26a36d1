"""Has a policy attempt tasks in an environment, and scores or selects the episodes."""
