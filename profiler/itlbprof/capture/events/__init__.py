"""Chooses the events to count and to sample."""
