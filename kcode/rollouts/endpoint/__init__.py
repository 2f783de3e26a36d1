"""A model behind an OpenAI-compatible server, as a policy. Imports no JAX."""
