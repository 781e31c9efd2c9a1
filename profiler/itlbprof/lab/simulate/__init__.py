"""Runs a command in a model of the TLB."""
