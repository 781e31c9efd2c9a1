"""Puts code on huge pages: in place, or through the preload library."""
