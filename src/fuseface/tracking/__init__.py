"""Face tracking in video."""
