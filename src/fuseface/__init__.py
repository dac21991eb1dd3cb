"""Detect, crop and blur faces in photos and videos."""

import lazy_loader

__version__ = "0.4.3"

# The exports are in __init__.pyi. Each is imported on first use, so a photo never loads FFmpeg.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
