"""Checks, renames and measures OpenCL C, without running it. `toolchain.py` is the way in."""
