"""Dropping a live stream's packets when decoding alone cannot keep up with it."""

import time
from collections.abc import Iterator

import av

MAX_DECODING_LAG = 1.0
"""Seconds behind the source from which packets are dropped, up to a keyframe."""
MAX_KEYFRAME_WAIT = 10.0
"""Seconds after which decoding resumes anyway: a stream with intra refresh may flag none."""


class PacketDropper:
    """The lag is the consumer's time beyond the packets' intervals, so clock drift adds none."""

    def __init__(self) -> None:
        self.dropped_count = 0

    def filter_packets(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        lag, previous_time, drop_start = 0.0, None, None
        for packet in packets:
            timestamp = packet.pts if packet.dts is None else packet.dts
            if timestamp is None:
                yield packet
                continue
            packet_time = float(timestamp * packet.time_base)
            if previous_time is not None:
                lag = max(lag - abs(packet_time - previous_time), 0)
            previous_time = packet_time
            if drop_start is None:
                drop_start = packet_time if lag > MAX_DECODING_LAG else None
            elif abs(packet_time - drop_start) > MAX_KEYFRAME_WAIT or (
                packet.is_keyframe and not lag
            ):
                drop_start = None
            if drop_start is not None:
                self.dropped_count += 1
                continue
            start_time = time.monotonic()
            yield packet
            lag += time.monotonic() - start_time
