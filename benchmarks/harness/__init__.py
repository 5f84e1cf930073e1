"""What the benchmarks share: inputs, rivals, load and tables."""
