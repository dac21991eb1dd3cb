"""The limits of the HTTP API. The command line reads their defaults without loading FastAPI."""

from typing import NamedTuple


class ApiLimits(NamedTuple):
    max_body_bytes: int = 50_000_000
    """A larger body gets 413."""
    max_pixels: int = 100_000_000
    """For all frames of an image, and separately for all its crops. More gets 422."""
    max_frames: int = 1000
    """More gets 422. A frame takes time however small it is."""
    max_queue: int = 32
    """The requests in progress beyond one for each worker. A further one gets 503."""
    transfer_timeout: float = 60
    """The seconds to receive a body, after which it gets 408, and again to send a response."""


DEFAULT_LIMITS = ApiLimits()
