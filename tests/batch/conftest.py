import pytest
from batch_support import make_jpeg, read_tree, write_files


@pytest.fixture
def originals(tmp_path, monkeypatch):
    """Create `in` in a new working directory, and return the content of its three images."""
    monkeypatch.setenv("FUSEFACE_STATE_DIR", str(tmp_path / "state"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    names = ["in/a.jpg", "in/b é 顔.JPG", "in/trip/a.jpg"]
    write_files({name: make_jpeg(1, variant) for variant, name in enumerate(names)})
    return read_tree("in")
