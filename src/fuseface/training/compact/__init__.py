"""Training of the compact models, `fast` and `accurate`."""
