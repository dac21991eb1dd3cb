"""The queue, the timeouts and early responses, over real connections."""

import copy
import socket
import threading
from http.client import IncompleteRead

import numpy as np
import pytest
from api_support import TIMEOUT, read_response, start_request, start_server, wait_for_metric
from batch_support import make_jpeg
from photos import encode_with_pillow

from fuseface import Faces


def make_gated_detector(detector):
    """Return a detector that waits for its `gate`, finds nothing, and records the image shapes."""

    def detect(pixels):
        assert gated.gate.wait(TIMEOUT)
        gated.shapes.append(pixels.shape)
        return Faces()

    gated = copy.copy(detector)
    gated.detect, gated.gate, gated.shapes = detect, threading.Event(), []
    return gated


def test_a_full_queue_gives_503_and_an_abandoned_request_is_not_processed(detector):
    gated = make_gated_detector(detector)
    with start_server(gated, max_queue=2) as port:
        connections = []
        for count in (1, 2, 3):
            connections.append(start_request(port, "/v1/detect", make_jpeg(count)))
            wait_for_metric(port, f"fuseface_requests_in_progress {count}.0")
        rejection = read_response(start_request(port, "/v1/detect", make_jpeg()))
        assert (rejection.status, rejection.headers["Retry-After"]) == (503, "1")
        connections.pop(1).close()
        assert read_response(start_request(port, "/health")).status == 200
        gated.gate.set()
        assert [read_response(each).status for each in connections] == [200, 200]
        assert gated.shapes == [(80, 80, 3), (80, 240, 3)]
        assert read_response(start_request(port, "/v1/detect", make_jpeg())).status == 200


def test_a_stalled_or_aborted_upload_leaves_the_queue(detector, caplog):
    with start_server(detector, max_queue=0, transfer_timeout=0.3) as port:
        assert read_response(start_request(port, "/v1/detect", make_jpeg(), 100)).status == 408
        start_request(port, "/v1/detect", make_jpeg(), 100).close()
        wait_for_metric(port, 'fuseface_requests_total{path="/v1/detect",status="499"} 1.0')
        assert read_response(start_request(port, "/v1/detect", make_jpeg())).status == 200
    assert "Exception" not in caplog.text


def test_a_large_response_is_sent_whole_or_abandoned_if_it_is_not_read(detector):
    gated = make_gated_detector(detector)
    gated.gate.set()
    content = encode_with_pillow(np.zeros((2000, 2000, 3), np.uint8), "JPEG")
    with start_server(gated, transfer_timeout=1) as port:
        response = read_response(start_request(port, "/v1/blur?format=bmp", content))
        assert len(response.content) == 54 + 2000 * 2000 * 3
        connection = start_request(port, "/v1/blur?format=bmp", content)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        wait_for_metric(port, 'fuseface_requests_total{path="/v1/blur",status="200"} 2.0')
        with pytest.raises(IncompleteRead):
            read_response(connection)


def test_413_arrives_before_the_body_and_also_after_all_of_it(detector):
    content, headers = bytes(20_000_000), {"Connection": "close"}
    with start_server(detector, max_body_bytes=1000) as port:
        for sent_size in (0, None):
            connection = start_request(port, "/v1/detect", content, sent_size, headers)
            assert read_response(connection).status == 413
