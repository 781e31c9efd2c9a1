"""Every performance figure in the docs, each beside its peer in the same run."""
