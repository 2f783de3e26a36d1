"""Search code by meaning: index a repository, and train the model that does it."""
