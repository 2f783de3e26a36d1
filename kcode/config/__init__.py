"""Settings, the flags and files that give them, and the commands that take them."""
