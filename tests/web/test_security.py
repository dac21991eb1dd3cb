"""The access policy and the response headers, on an in-process application."""

import pytest
from fastapi.testclient import TestClient

from fuseface.web.security import RESPONSE_HEADERS, AccessPolicy, create_secure_app

AUTHORIZATION = {"Authorization": "Bearer secret"}


def make_client(policy):
    app = create_secure_app(policy)
    for path in ("/private", "/health", "/healthy", "/static/a.js"):
        app.get(path)(lambda: "content")
    return TestClient(app, "http://127.0.0.1:8000")


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        (AUTHORIZATION, 200),
        ({}, 401),
        ({"Authorization": "Bearer other"}, 401),
        ({"Authorization": "Basic secret"}, 401),
        ({"Authorization": "Bearer é".encode()}, 401),
        (AUTHORIZATION | {"Host": "localhost:9000"}, 200),
        (AUTHORIZATION | {"Host": "[::1]:8000"}, 200),
        (AUTHORIZATION | {"Host": "other.test:8000"}, 403),
        (AUTHORIZATION | {"Host": "127.0.0.1.other.test"}, 403),
        (AUTHORIZATION | {"Host": "other.test@127.0.0.1"}, 403),
        (AUTHORIZATION | {"Host": "["}, 403),
        (AUTHORIZATION | {"Origin": "http://127.0.0.1:8000"}, 200),
        (AUTHORIZATION | {"Origin": "http://127.0.0.1:8001"}, 403),
        (AUTHORIZATION | {"Origin": "null"}, 403),
    ],
)
def test_token_host_and_origin_are_checked(headers, expected_status):
    response = make_client(AccessPolicy("secret")).get("/private", headers=headers)
    assert response.status_code == expected_status
    assert ("content" in response.text) == (expected_status == 200)
    assert all(response.headers[name] == value for name, value in RESPONSE_HEADERS.items())


def test_public_paths_need_no_token_but_a_loopback_host():
    client = make_client(AccessPolicy("secret", public_paths=("/health", "/static/*")))
    statuses = [client.get(path).status_code for path in ("/health", "/static/a.js", "/healthy")]
    assert statuses == [200, 200, 401]
    assert client.get("/health", headers={"Host": "other.test"}).status_code == 403


def test_the_token_and_the_host_check_are_optional():
    client = make_client(AccessPolicy(None, require_loopback_host=False))
    assert client.get("/private", headers={"Host": "other.test"}).status_code == 200
    assert client.get("/private", headers={"Origin": "http://other.test"}).status_code == 403
    assert client.get("/docs").status_code == 404
