"""Which code is on which pages, and why."""
