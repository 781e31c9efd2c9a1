"""Makes a Run, from a live measurement or from a file that perf wrote."""
