"""What the charts need computed."""
