"""The review's endpoints on images: edits, persistence, suggestions and export."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from panoramas import PANORAMA_XMP, VIEW_FACE, make_panorama, render_view
from PIL import Image
from review_support import (
    BLANK_BOX,
    LEFT_FACE,
    RIGHT_FACE,
    get_interior,
    is_filled,
    open_client,
    read_saved_records,
    write_pair,
)

import fuseface
from fuseface import Faces
from fuseface.errors import DataError, UsageError
from fuseface.web.editor.ranking import compute_risk


@pytest.fixture
def client():
    write_pair("album/a.png")
    with open_client("album") as client:
        client.wait_for_files()
        client.call_api("PUT", "/redactor", style="fill")
        yield client


def write_results(*boxes, **fields):
    faces = [{"box": box.tolist()} for box in boxes]
    record = {"file": "album/a.png", "width": 480, "height": 240, "faces": faces} | fields
    Path("faces.jsonl").write_text(json.dumps(record) + "\n")


def test_each_edit_is_in_the_result_file_and_can_be_undone(client):
    left, right = client.get_faces(1)
    history = [client.get_faces(1)]
    for edit in (
        lambda: client.edit_face("keep", 1, left["id"]),
        lambda: client.call_api("POST", "/files/1/frames/0/faces", boxes=[BLANK_BOX.tolist()] * 2),
        lambda: client.call_api("PUT", f"/files/1/frames/0/faces/{left['id']}", box=[1, 2, 30, 40]),
        lambda: client.edit_face("delete", 1, right["id"]),
    ):
        edit()
        assert client.get_faces(1) != history[-1]
        history.append(client.get_faces(1))
        assert sorted(read_saved_records()[0]["faces"], key=lambda f: f["box"]) == history[-1]
    assert history[-1][0]["keep"] and history[-1][0]["box"] == [1, 2, 30, 40]
    for direction, expected_states in (("undo", history[-2::-1]), ("redo", history[1:])):
        for expected in expected_states:
            assert client.call_api("POST", f"/history/{direction}")["file_id"] == 1
            assert client.get_faces(1) == expected
        assert client.call_api("POST", f"/history/{direction}") == {}
    client.call_api("POST", "/history/undo")
    client.edit_face("cover", 1, left["id"])
    assert not client.call_api("GET", "/state")["can_redo"]


def test_the_preview_matches_the_export(client):
    client.edit_face("keep", 1, client.get_faces(1)[0]["id"])
    assert client.run_export()["written_count"] == 1
    exported, original = fuseface.read_image("out/a.png"), fuseface.read_image("album/a.png")
    assert is_filled(exported, RIGHT_FACE) and (exported[:, :200] == original[:, :200]).all()
    path = "/files/1/frames/0/preview"
    for actual, expected in (
        (client.get_image(path), exported),
        (client.get_image(path, original=True), original),
        (client.get_image(path, region=[200, 20, 400, 120]), exported[20:120, 200:400]),
    ):
        assert np.abs(actual.astype(int) - expected).mean() < 4
    assert client.get_image(path, max_size=120).shape == (60, 120, 3)
    assert [each.name for each in Path("out").iterdir()] == ["a.png"]


def test_export_resumes_and_replaces_other_outputs_only_on_request(client):
    client.run_export()
    assert client.run_export()["unchanged_count"] == 1
    client.edit_face("keep", 1, client.get_faces(1)[0]["id"])
    assert client.run_export()["written_count"] == 1
    Path("out/a.png").write_bytes(b"retouched")
    assert "modified" in client.run_export()["failures"][0]["message"]
    assert Path("out/a.png").read_bytes() == b"retouched"
    assert client.run_export(overwrite=True)["written_count"] == 1
    Image.new("RGB", (480, 240)).save("album/a.png")
    assert "has changed" in client.run_export(overwrite=True)["failures"][0]["message"]


def test_invalid_requests_change_nothing(client):
    saved = read_saved_records()
    frame = "/files/1/frames/0"
    for box in ([5, 5, 1, 1], [900, 0, 950, 50], [1, 2, 3], [0, 0, 1e30, 5], [0.1, 0.1, 0.5, 0.5]):
        client.call_api("POST", f"{frame}/faces", 422, boxes=[BLANK_BOX.tolist(), box])
    client.call_api("PUT", f"{frame}/faces/99", 404, box=BLANK_BOX.tolist())
    client.edit_face("keep", 1, 99, 404)
    client.edit_face("keep", 7, 1, 404)
    client.edit_face("split", 1, 1, 422)
    client.call_api("PUT", "/redactor", 422, margin=-1)
    client.call_api("PUT", "/redactor", 422, style="sparkle")
    client.call_api("GET", "/files/1/frames/1", 404)
    client.call_api("GET", f"{frame}/preview?region=5&region=5&region=5&region=5", 422)
    client.call_api("GET", f"{frame}/crop?box=nan&box=1&box=2&box=3", 422)
    assert read_saved_records() == saved and not client.call_api("GET", "/state")["can_undo"]


def test_only_the_page_is_served_without_the_token(client):
    client.headers.pop("Authorization")
    for path in ("/api/state", "/api/faces", "/api/files/1/frames/0/preview"):
        assert client.get(path).status_code == 401
    for path in ("/static/../review.py", "/static/..%2Freview.py", "/album/a.png"):
        assert client.get(path).status_code in (401, 404)
    assert client.get("/").headers["Cache-Control"] == "no-store"
    client.call_api("POST", "/launch", 401, code="wrong")
    code = client.review.launch_code
    assert client.call_api("POST", "/launch", code=code) == {"token": client.review.token}
    client.call_api("POST", "/launch", 401, code=code)


def test_a_result_file_that_cannot_be_written_is_reported(client):
    Path("faces.jsonl").unlink()
    Path("faces.jsonl/entry").mkdir(parents=True)
    assert "cannot write" in client.edit_face("keep", 1, 1, 507)["detail"]
    shutil.rmtree("faces.jsonl")


def test_a_second_review_and_an_input_as_output_are_rejected(client):
    with pytest.raises(UsageError, match="another fuseface review"), open_client("album"):
        pass
    with pytest.raises(UsageError, match="input directory"), open_client("album", output="album"):
        pass


def test_a_restart_restores_the_review_unless_the_input_changed():
    for name in "ab":
        write_pair(f"album/{name}.png")
    with open_client("album", output="album/out") as client:
        for file in client.wait_for_files().values():
            client.edit_face("keep", file["id"], 1)
            client.call_api("PUT", f"/files/{file['id']}/checked", is_checked=True)
        client.call_api("PUT", "/redactor", shape="box")
        client.run_export()
    Image.open("album/b.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("album/b.png")
    with open_client("album", output="album/out") as client:
        files = client.wait_for_files()
        states = {name: (file["kept_count"], file["is_checked"]) for name, file in files.items()}
        assert states == {"a.png": (1, True), "b.png": (0, False)}
        assert client.call_api("GET", "/state")["redactor"]["shape"] == "box"
        assert client.call_api("POST", "/history/undo")["file_id"] == files["a.png"]["id"]


def test_a_missed_face_is_ranked_and_suggested():
    write_pair("album/a.png")
    write_pair("album/b.png")
    write_results(LEFT_FACE)
    with open_client("album") as client:
        files = client.wait_for_files()
        assert files["a.png"]["risk"] > 0.9 > files["b.png"]["risk"]
        frame = f"/files/{files['a.png']['id']}/frames/0"
        suggestions = client.call_api("GET", frame)["suggestions"]
        assert np.abs(suggestions[0]["box"] - RIGHT_FACE).max() < 15
        for action in ("dismissals", "faces"):
            client.call_api("POST", f"{frame}/{action}", boxes=[s["box"] for s in suggestions])
            assert client.call_api("GET", frame)["suggestions"] == []
            assert client.wait_for_files()["a.png"]["suggestion_count"] == 0
            client.call_api("POST", "/history/undo")
            assert client.wait_for_files()["a.png"]["suggestion_count"] == len(suggestions)


def test_risk_counts_only_recognizable_uncovered_candidates():
    candidates = Faces([[0, 0, 40, 40], [100, 0, 140, 40], [200, 0, 208, 8]], [0.9, 0.6, 0.9])
    assert compute_risk(candidates[:1], candidates, 300, 100) == pytest.approx(0.6)


def test_the_result_file_has_priority_over_the_database():
    write_pair("album/a.png")
    write_pair("other.png")
    with open_client("album", "other.png") as client:
        for file in client.wait_for_files().values():
            client.call_api("PUT", f"/files/{file['id']}/checked", is_checked=True)
    edited, unchanged = read_saved_records()
    edited["faces"] = [{"box": BLANK_BOX.tolist(), "keep": True}]
    Path("faces.jsonl").write_text(f"{json.dumps(edited)}\n{json.dumps(unchanged)}\n")
    with open_client("album") as client:
        file = client.wait_for_files()["a.png"]
        assert (file["face_count"], file["kept_count"], file["is_checked"]) == (1, 1, False)
    assert read_saved_records()[1] == unchanged
    with open_client("other.png") as client:
        assert client.wait_for_files()["other.png"]["is_checked"]

    write_results(LEFT_FACE, width=0)
    content = Path("faces.jsonl").read_bytes()
    with pytest.raises(DataError, match="expected a width"), open_client("album"):
        pass
    assert Path("faces.jsonl").read_bytes() == content


def test_pages_panoramas_and_unreadable_files():
    pair = Image.open(write_pair("pair.png"))
    Path("album").mkdir()
    pair.save("album/pages.tif", save_all=True, append_images=[pair])
    Image.fromarray(make_panorama(180, 0, 768)).save("album/sphere.jpg", xmp=PANORAMA_XMP)
    Path("album/broken.jpg").write_text("not an image")
    with open_client("album") as client:
        files = client.wait_for_files()
        assert "not an image" in files["broken.jpg"]["error"]
        client.call_api("PUT", f"/files/{files['broken.jpg']['id']}/checked", 409, is_checked=True)
        client.call_api("PUT", "/redactor", style="fill")
        pages_id = files["pages.tif"]["id"]
        client.edit_face("keep", pages_id, client.get_faces(pages_id, 1)[0]["id"])
        kept_faces = client.call_api("GET", "/faces?subset=kept")["faces"]
        assert [(face["file_id"], face["frame"]) for face in kept_faces] == [(pages_id, 1)]
        preview = client.get_image(f"/files/{files['sphere.jpg']['id']}/frames/0/preview")
        status = client.run_export()
    assert status["written_count"] == 2 and "not an image" in status["failures"][0]["message"]
    for sphere in (preview, fuseface.read_image("out/sphere.jpg")):
        assert is_filled(render_view(sphere, 180, 0), VIEW_FACE)
    with Image.open("out/pages.tif") as pages:
        assert is_filled(np.array(pages), LEFT_FACE)
        pages.seek(1)
        assert (get_interior(np.array(pages) == np.array(pair), LEFT_FACE)).all()


def test_the_grid_lists_every_face_once(monkeypatch):
    monkeypatch.setattr("fuseface.web.review.GRID_PAGE_SIZE", 3)
    for name in "abcd":
        write_pair(f"album/{name}.png")
    with open_client("album") as client:
        client.wait_for_files()
        pages = [client.call_api("GET", f"/faces?page={page}") for page in range(4)]
    assert [page["face_count"] for page in pages] == [8] * 4
    listed = [(face["file_id"], face["id"]) for page in pages for face in page["faces"]]
    assert listed == [(file_id, face_id) for file_id in (1, 2, 3, 4) for face_id in (1, 2)]
