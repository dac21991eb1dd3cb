"""Redacting, cropping and drawing faces."""
