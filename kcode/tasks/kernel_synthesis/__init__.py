"""OpenCL benchmarks: write kernels that have the features you ask for."""
