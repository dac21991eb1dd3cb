import os
import shutil

import pytest
from hypothesis import settings
from support import PORTRAIT

import fuseface

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    """With FUSEFACE_REQUIRE_TEST_DATA set, a skip for any reason is a failure."""
    is_required = os.environ.get("FUSEFACE_REQUIRE_TEST_DATA")
    if is_required and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (FUSEFACE_REQUIRE_TEST_DATA forbids skipping)"
    return report


@pytest.fixture(autouse=True, scope="session")
def state_directory(tmp_path_factory):
    """Keep run manifests out of the user's state directory."""
    os.environ["FUSEFACE_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def detector():
    return fuseface.Detector(threads=1)


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    """The working directory holds `album`: three portraits, one of them in a subdirectory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "album/trip").mkdir(parents=True)
    for name in ("a.jpg", "b é 顔.JPG", "trip/a.jpg"):
        shutil.copyfile(PORTRAIT, tmp_path / "album" / name)
    return tmp_path / "album"


@pytest.fixture(scope="session")
def vgg16():
    """The path of the pretrained weights, which are downloaded once."""
    from fuseface.detection.paper.weights import download_vgg16

    try:
        return download_vgg16()
    except fuseface.ModelError as error:
        pytest.skip(str(error))
