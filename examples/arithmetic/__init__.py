"""Turn a sentence of arithmetic into a line of Python.

A toy recipe to copy. Moved to kcode/tasks/, it is the package kcode.tasks.arithmetic.
"""
