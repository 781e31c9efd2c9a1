"""All knowledge of perf: driving it, its three output formats, and libpfm4."""
