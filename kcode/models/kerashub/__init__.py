"""KerasHub's presets of Gemma, Qwen and Llama, read and written by converting their weights."""
