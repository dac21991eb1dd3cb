"""The `web` extra: the review editor and the HTTP API."""
