"""Runs arms in random order, and verifies their pages."""
