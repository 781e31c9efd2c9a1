"""Data only: metric definitions and one table per CPU family."""
