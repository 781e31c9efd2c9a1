"""A Linux profiler for instruction-TLB stalls."""

__version__ = "0.1.0"
