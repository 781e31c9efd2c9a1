"""From a recording's addresses to named samples."""
