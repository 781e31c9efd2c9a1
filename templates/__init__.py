"""Data only: jinja2 templates, CSS and JavaScript."""
