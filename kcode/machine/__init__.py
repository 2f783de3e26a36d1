"""What a machine has, what kcode requires of it, and installing the difference from a notebook.

A notebook imports this before kcode's requirements are installed, so it may import only the
standard library and `packaging`, which every Jupyter kernel has.
"""
