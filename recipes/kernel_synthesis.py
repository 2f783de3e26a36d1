"""Write OpenCL kernels that have the compiler features you ask for.

    python recipes/kernel_synthesis.py --backend=jax --data=path/to/kernels
    python recipes/kernel_synthesis.py sample --count=100
    python recipes/kernel_synthesis.py search --target=comp=30,rational=2,mem=8,coalesced=6
    python recipes/kernel_synthesis.py features kernel.cl --space=grewe
    python recipes/kernel_synthesis.py --preset=tiny --output-dir=runs/tiny

This is the same program as `kcode kernel_synthesis`. `docs/kernel-synthesis.md` has the rest.
"""

from kcode.cli import launch

if __name__ == "__main__":
    launch("kernel_synthesis")
