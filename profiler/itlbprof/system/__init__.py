"""What /proc and /sys say: CPU identity, mappings, namespaces, permissions."""
