"""From samples to shares and footprints."""
