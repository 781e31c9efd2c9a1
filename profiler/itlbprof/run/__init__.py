"""The Run's records, which hold facts only, and its file."""
