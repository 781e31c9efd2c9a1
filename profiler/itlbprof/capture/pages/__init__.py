"""The pages under a program's code."""
