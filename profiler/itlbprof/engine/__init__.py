"""Formula evaluation, the catalogue's loader and counter scheduling."""
