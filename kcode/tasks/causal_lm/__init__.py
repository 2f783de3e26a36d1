"""Your own code: tune a causal model on it, and score perplexity and HumanEval."""
