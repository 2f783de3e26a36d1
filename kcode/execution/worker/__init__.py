"""The warm interpreter that programs are forked from.

It runs in whichever Python `--python` names. So it uses the standard library of Python 3.9 alone,
and imports nothing from the rest of kcode. Only `opencl` and `launch`, which run in kcode's own
Python, use NumPy and pyopencl.
"""
