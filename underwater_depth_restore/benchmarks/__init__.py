"""Benchmarks of each stage and each interface, for `uwdr bench`."""
