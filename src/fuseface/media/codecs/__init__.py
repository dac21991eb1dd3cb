"""One codec for each image format. A codec and its libraries are imported on first use."""

from functools import cache
from importlib import import_module

from fuseface.media.codecs.base import Codec


@cache
def load_codec(format_name: str) -> Codec:
    """Return the codec of a value of `IMAGE_FORMATS`."""
    codec: Codec = import_module(f"{__name__}.{format_name.lower()}").CODEC
    return codec
