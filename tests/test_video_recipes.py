"""The recipes of docs/video.md run as they are written."""

import io
import re
import shlex
import shutil
from itertools import islice
from pathlib import Path

import pytest
from batch_support import read_tree
from clips import make_panning_frames, read_frames, write_clip
from live_servers import HttpServer
from PIL import Image
from support import ROOT

from fuseface.cli.app import main
from fuseface.media.live_reader import LiveReader

FRAMES = [frame[::2, ::2] for frame in make_panning_frames(15)[0]]


def read_blocks(language):
    text = (ROOT / "docs/video.md").read_text(encoding="utf-8")
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


@pytest.fixture
def camera_url(tmp_path, monkeypatch):
    """A live stream, which each reader leaves after three frames."""
    monkeypatch.chdir(tmp_path)
    iter_frames = LiveReader.iter_frames
    monkeypatch.setattr(LiveReader, "iter_frames", lambda self: islice(iter_frames(self), 3))
    with HttpServer(FRAMES[0]) as server:
        monkeypatch.setenv("CAMERA_URL", url := server.get_url("live.mpegts"))
        yield url


def test_commands(camera_url, capsysbinary):
    write_clip(Path("clip.mp4"), FRAMES, audio_codec="aac")
    Image.new("RGBA", (8, 8), "yellow").save("sticker.png")
    for line in read_blocks("sh").splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line.replace("$CAMERA_URL", camera_url))[1:])
    videos = ["excerpt.mp4", "masks/clip.mp4.mov", "stickers.mp4", "lobby.mkv"]
    videos.append(io.BytesIO(capsysbinary.readouterr().out))
    assert [len(read_frames(video)) for video in videos] == [2, 2, 15, 3, 3]
    assert list(read_tree("people")) == ["clip_1.mp4.jpg"]
    assert Path("lobby.jsonl").read_text().count('"track": 1') == 3


def test_python(camera_url):
    shutil.copytree(ROOT / "examples", "examples")
    names = {}
    exec(read_blocks("python"), names)
    assert names["redacted"].shape == FRAMES[0].shape and names["tracks"] == [[1]] * 3
