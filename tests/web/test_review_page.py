"""The review page in Chromium: a picture editor's jobs, checked in the exported pixels."""

import json
import re
import shutil
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import uvicorn
from clips import make_panning_frames, read_frames, write_clip
from playwright.sync_api import expect, sync_playwright
from review_support import (
    BLANK_BOX,
    LEFT_FACE,
    RIGHT_FACE,
    get_interior,
    is_filled,
    make_options,
    read_saved_records,
    write_pair,
)
from support import require_dataset

import fuseface
from benchmarks.review import CHROMIUM_FLAGS
from fuseface import Result, box_ops
from fuseface.batch.face_source import DetectorOptions
from fuseface.web.editor.lifecycle import open_review
from fuseface.web.review import create_review_app
from fuseface.web.server import bind_socket

STREET_SPEAKER_POINTS = [(703, 596), (945, 674)]
"""The centers of the two young men's faces in the first frame. Model-labelled."""
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_editor(browser):
    """Serve a review and open it. A script error or a request to another origin fails the test."""
    problems = []
    with ExitStack() as stack:

        def open_editor(options):
            review = stack.enter_context(open_review(options))
            listener = stack.enter_context(bind_socket("127.0.0.1", 0))
            origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
            server = uvicorn.Server(uvicorn.Config(create_review_app(review), log_config=None))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()

            def stop_server():
                server.should_exit = True
                thread.join()

            stack.callback(stop_server)
            page = stack.enter_context(browser.new_page(viewport={"width": 1280, "height": 720}))
            page.on("pageerror", problems.append)
            page.on("request", lambda r: r.url.startswith(f"{origin}/") or problems.append(r.url))
            page.goto(f"{origin}/#launch={review.launch_code}")
            return Editor(page, stop_server)

        yield open_editor
    assert not problems


class Editor:
    def __init__(self, page, stop_server):
        self.page, self.stop_server = page, stop_server

    def wait_until_idle(self):
        self.page.evaluate(
            """async () => {
                await (await import("/static/actions.js")).waitForWrites();
                const { state } = await import("/static/state.js");
                do await new Promise(requestAnimationFrame);
                while (state.frame?.index !== state.frameIndex);
                await new Promise(requestAnimationFrame);
            }"""
        )

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_until_idle()

    def get_screen_point(self, point):
        self.wait_until_idle()
        return self.page.evaluate(
            """async ([x, y]) => {
                const { transform } = await import("/static/viewport.js");
                const { left, top } = document.getElementById("stage").getBoundingClientRect();
                const { scale } = transform;
                return [left + transform.x + x * scale, top + transform.y + y * scale];
            }""",
            [float(value) for value in point],
        )

    def click_point(self, point):
        self.page.mouse.click(*self.get_screen_point(point))
        self.wait_until_idle()

    def drag_pointer(self, start, stop):
        start, stop = self.get_screen_point(start), self.get_screen_point(stop)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*stop, steps=2)
        self.page.mouse.up()
        self.wait_until_idle()

    def is_black_on_screen(self, box):
        return self.page.evaluate(
            """([x, y]) => {
                const canvas = document.getElementById("canvas");
                const { left, top } = canvas.getBoundingClientRect();
                const { data } = canvas.getContext("2d").getImageData(x - left, y - top, 1, 1);
                return data[0] + data[1] + data[2] < 30;
            }""",
            self.get_screen_point(box_ops.get_centers(box)),
        )

    def export_files(self):
        self.page.keyboard.press("e")
        self.page.keyboard.press("Enter")
        expect(self.page.locator("#export-title")).to_contain_text(re.compile("finished|failed"))
        return self.page.locator("#export-dialog").inner_text()


def test_correcting_a_photo(open_editor):
    write_pair("album/a.png")
    editor = open_editor(make_options("album"))
    page = editor.page
    editor.wait_until_idle()
    editor.press_keys("3")
    assert editor.is_black_on_screen(LEFT_FACE)
    editor.click_point(box_ops.get_centers(LEFT_FACE))
    assert not editor.is_black_on_screen(LEFT_FACE)
    hair_box = np.array([360, 20, 370, 26])
    assert not editor.is_black_on_screen(hair_box)
    editor.press_keys("Shift+H")
    assert editor.is_black_on_screen(hair_box)
    editor.press_keys("Shift+F", "o")
    expect(page.get_by_text("Original: not redacted")).to_be_visible()
    assert not editor.is_black_on_screen(RIGHT_FACE)
    editor.press_keys("o", "Escape", "+", "s")
    expect(page.locator("#zoom-level")).to_contain_text("%")

    editor.drag_pointer((200, 180), (230, 210))
    editor.drag_pointer((215, 195), (225, 205))
    editor.drag_pointer((240.5, 220.5), BLANK_BOX[2:])
    assert np.abs(read_saved_records()[0]["faces"][-1]["box"] - BLANK_BOX).max() < 1.5
    editor.press_keys("Delete", "Control+z", "Control+z", "Control+Shift+Z")
    page.reload()
    expect(page.locator(".face[data-state=kept]")).to_have_count(1)
    assert "1 of 1 file not checked" in editor.export_files()
    exported, original = fuseface.read_image("out/a.png"), fuseface.read_image("album/a.png")
    assert is_filled(exported, RIGHT_FACE) and is_filled(exported, BLANK_BOX)
    assert (exported[:, :190] == original[:, :190]).all()


def test_suggestions_the_grid_and_the_file_list(open_editor):
    hostile_name = "<img src=x onerror=alert(1)>.png"
    for name in (hostile_name, "missed.png"):
        write_pair(f"album/{name}")
    Path("album/broken.jpg").write_text("not an image")
    faces = [{"box": LEFT_FACE.tolist()}, {"box": BLANK_BOX.tolist(), "score": 0.1}]
    record = {"file": "album/missed.png", "width": 480, "height": 240, "faces": faces}
    Path("faces.jsonl").write_text(json.dumps(record))
    editor = open_editor(make_options("album"))
    page = editor.page
    expect(page.locator("#analysis-status")).to_have_text("Riskiest first")
    expect(page.locator(".file-name")).to_have_text(["missed.png", hostile_name, "broken.jpg"])
    page.get_by_role("button", name="broken.jpg").click()
    expect(page.locator("#stage-message")).to_contain_text("cannot be read")
    page.get_by_role("button", name="missed.png").click()
    editor.click_point(box_ops.get_centers(RIGHT_FACE))
    editor.press_keys("3", "Enter")
    expect(page.locator("#file-name")).to_have_text(hostile_name)
    expect(page.locator("#checked-count")).to_have_text("1 of 2 checked")

    tiles = page.locator("#grid-tiles button")
    editor.press_keys("g", "2")
    expect(tiles).to_have_count(1)
    editor.press_keys("Control+a", "Delete")
    expect(page.locator("#grid-message")).to_contain_text("No face scores under 50%")
    editor.press_keys("1")
    expect(page.locator("#grid-tiles canvas[data-loaded]")).to_have_count(4)
    tiles.nth(0).click()
    tiles.nth(1).click(modifiers=["Shift"])
    editor.press_keys("v")
    summary = editor.export_files()
    assert "2 files written" in summary and "2 faces kept" in summary and "broken.jpg" in summary
    original, corrected = map(fuseface.read_image, ("album/missed.png", "out/missed.png"))
    assert (fuseface.read_image(f"out/{hostile_name}") == original).all()
    assert is_filled(corrected, LEFT_FACE) and is_filled(corrected, RIGHT_FACE)
    assert get_interior(corrected == original, BLANK_BOX).all()
    assert page.locator("img").count() == 1


def test_editing_a_video_with_the_timeline(open_editor):
    frames, boxes = make_panning_frames(12)
    write_clip(Path("clip.mp4"), frames)
    editor = open_editor(make_options("clip.mp4"))
    page = editor.page
    expect(page.locator(".file-details")).to_contain_text("1 track")
    editor.press_keys("3", "Space")
    expect(page.locator("#position")).to_contain_text("Frame 12 of 12")
    editor.press_keys("ArrowLeft", "ArrowLeft", "ArrowDown", "x", "v")
    editor.press_keys("Home", "ArrowRight", "[", "ArrowRight", "]")
    editor.click_point(box_ops.get_centers(boxes[2]))
    editor.press_keys("r")
    editor.drag_pointer((44, 100), (94, 160))
    editor.press_keys("8", "Home")
    editor.drag_pointer((10, 200), (40, 230))
    editor.press_keys("End")
    editor.drag_pointer((120, 200), (150, 230))
    expect(page.locator(".track-label")).to_have_count(4)
    expect(page.locator(".keyframe")).to_have_count(2)
    editor.export_files()
    for index, frame in enumerate(read_frames("out/clip.mp4")):
        assert is_filled(frame, boxes[index]) == (index not in (1, 2, 9, 10, 11))
        assert is_filled(frame, [50 - 3 * index, 100, 100 - 3 * index, 160])
        assert is_filled(frame, [10 + 10 * index, 200, 40 + 10 * index, 230])


def test_labels_shortcuts_and_the_empty_and_error_states(open_editor):
    Path("album").mkdir()
    editor = open_editor(make_options("album"))
    page = editor.page
    expect(page.locator("#stage-message")).to_contain_text("No images or videos")
    expect(page.get_by_role("button", name="Export…")).to_be_disabled()
    assert "#" not in page.url
    assert page.locator("button:not([aria-keyshortcuts], dialog *)").count() == 0
    assert page.locator("button").evaluate_all(
        "all => all.every(b => b.ariaLabel || b.textContent)"
    )
    page.keyboard.press("?")
    expect(page.locator("#help-dialog")).to_contain_text("Split the track")
    page.keyboard.press("Escape")
    with page.context.browser.new_page() as other_page:
        other_page.goto(page.url)
        expect(other_page.locator("#fatal-error")).to_contain_text("needs its access link")
    editor.stop_server()
    expect(page.locator("#banner")).to_contain_text("does not respond")


def test_two_speakers_stay_visible_with_one_click_each(open_editor):
    clip = require_dataset("videos") / "street_crowd_1080p.mp4"
    detector_options = DetectorOptions(threshold=fuseface.VIDEO_BLUR_THRESHOLD)
    editor = open_editor(replace(make_options(str(clip)), detector_options=detector_options))
    for point in STREET_SPEAKER_POINTS:
        editor.click_point(point)
    editor.press_keys("3")
    editor.export_files()

    visible_count = 0
    with av.open(clip) as source, av.open(f"out/{clip.name}") as output:
        streams = source.decode(video=0), output.decode(video=0)
        for record, *frames in zip(read_saved_records(), *streams, strict=True):
            original, exported = (frame.to_ndarray(format="gray") for frame in frames)
            faces = Result.from_json(record).faces
            speakers, others = faces[faces.keep], faces[~faces.keep]
            assert len(speakers) == 2
            for speaker in speakers:
                bystanders = others.boxes[others.scores >= 0.9]
                if not box_ops.compute_intersection(speaker.box, bystanders).any():
                    left, top = speaker.landmarks.min(0).astype(int)
                    right, bottom = speaker.landmarks.max(0).astype(int) + 1
                    eyes_to_mouth = np.s_[top:bottom, left:right]
                    difference = cv2.absdiff(exported[eyes_to_mouth], original[eyes_to_mouth])
                    assert difference.mean() < 6, record["frame"]
                    visible_count += 1
            for face in others:
                is_apart = not box_ops.compute_intersection(face.box, speakers.boxes).any()
                if is_apart or face.score >= 0.9:
                    assert is_filled(exported, face.box), record["frame"]
    assert visible_count > 170
