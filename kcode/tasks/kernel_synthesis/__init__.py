"""OpenCL benchmarks toward target features, after BenchPress and BenchDirect."""
