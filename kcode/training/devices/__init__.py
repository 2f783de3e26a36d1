"""Devices and hosts: the mesh, host memory and the compilation cache."""
