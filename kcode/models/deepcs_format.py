"""What marks an exported joint embedder's `config.json`. Imports no JAX."""

MODEL_TYPE = "deepcs"
FORMAT_VERSION = 1
