"""Summaries and confidence intervals."""
