"""The reward that the stored `grpo` run names. A random model passes no test to learn from."""


def varied(outputs, examples):
    return [len(set(text)) / 10 for text in outputs]
