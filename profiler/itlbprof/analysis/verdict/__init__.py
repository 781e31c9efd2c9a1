"""Whether stalls matter, and what to do next."""
