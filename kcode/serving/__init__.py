"""A model behind OpenAI's HTTP API and llama.cpp's `/infill`."""
