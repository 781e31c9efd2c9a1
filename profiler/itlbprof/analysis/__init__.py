"""Derives findings from Runs. Never starts a process or reads /proc."""
