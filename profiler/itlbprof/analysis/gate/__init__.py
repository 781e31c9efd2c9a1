"""--fail-if and --strict."""
