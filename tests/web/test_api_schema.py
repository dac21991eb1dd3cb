"""Requests that schemathesis generates from the OpenAPI schema, sent in-process."""

import pytest
import schemathesis
from api_support import TOKEN
from batch_support import make_jpeg
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from fuseface.web.api import create_api_app
from fuseface.web.api_limits import ApiLimits

HEADERS = {"Authorization": f"Bearer {TOKEN}"}
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def schema(detector):
    app = create_api_app(detector, 1, ApiLimits(max_pixels=1_000_000), TOKEN)
    return schemathesis.openapi.from_asgi("/openapi.json", app, headers=HEADERS)


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
@pytest.mark.parametrize("path", ["/v1/detect", "/v1/blur", "/v1/crop"])
@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_responses_conform_to_the_schema(schema, path, mode, data):
    case = data.draw(schema[path]["POST"].as_strategy(mode))
    assert case.call_and_validate(headers=HEADERS, checks=CHECKS).status_code < 500
    # A generated body has no face, so most options would have no effect.
    case.body, case.media_type = make_jpeg(), "application/octet-stream"
    assert case.call_and_validate(headers=HEADERS, checks=CHECKS).status_code < 500


@pytest.mark.parametrize("path", ["/health", "/metrics"])
def test_status_responses_conform_to_the_schema(schema, path):
    case = schema[path]["GET"].Case()
    assert case.call_and_validate(headers=HEADERS, checks=CHECKS).status_code == 200
