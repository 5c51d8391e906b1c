"""A result and its views: terminal, JSON and HTML."""
