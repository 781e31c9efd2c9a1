"""Measures a running target, or a command."""
