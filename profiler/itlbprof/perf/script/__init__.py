"""Reads the output of `perf script`."""
