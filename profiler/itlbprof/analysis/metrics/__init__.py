"""From counts to metrics, each with its evidence."""
