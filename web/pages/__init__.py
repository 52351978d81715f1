"""The HTML pages. Each view parses its request, calls the library and renders a template."""
