from fractions import Fraction
from types import SimpleNamespace

import pytest

from fuseface.media import packet_dropper


@pytest.mark.parametrize(
    ("decoding_seconds", "keyframe_interval", "expected"),
    [
        (0.125, 8, [*range(100)]),
        (0.25, 8, [*range(9), *range(24, 33), *range(48, 57), *range(72, 81), *range(96, 100)]),
        (0.25, 1000, [*range(9), *range(90, 99)]),
    ],
)
def test_slow_decoding_skips_to_a_keyframe(
    monkeypatch, decoding_seconds, keyframe_interval, expected
):
    actual, dropper = [], packet_dropper.PacketDropper()
    clock = SimpleNamespace(monotonic=lambda: len(actual) * decoding_seconds)
    monkeypatch.setattr(packet_dropper, "time", clock)
    packets = (
        SimpleNamespace(dts=i, time_base=Fraction(1, 8), is_keyframe=i % keyframe_interval == 0)
        for i in range(100)
    )
    for packet in dropper.filter_packets(packets):
        actual.append(packet.dts)
    assert actual == expected and dropper.dropped_count == 100 - len(expected)
