"""What runs or changes a target: remap, experiment, simulate and probe."""
