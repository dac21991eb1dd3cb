"""Feeds damaged files to our parsers: `python tests/fuzz.py CASES [SEED]`.

Each must give a result or a `FusefaceError`, within 5 seconds and 2 GB. Unix only.
"""

import io
import json
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
from label_files import LABELS, RESULTS
from PIL import Image

from fuseface import Detector, FusefaceError, blur
from fuseface.evaluation.fddb import score_fddb
from fuseface.evaluation.metrics import score_custom
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections, read_detections
from fuseface.formats.discovery import read_annotated_dataset
from fuseface.formats.fddb import read_fddb
from fuseface.formats.helen import read_helen
from fuseface.formats.jsonl import read_results

ROOT = Path(__file__).parent.parent
MAX_SECONDS, MAX_BYTES = 5, 2 << 30
TOKENS = [
    *b"0 -1 0.5 1e9 -1e30 1e308 1e999 nan NaN Infinity null true".split(),
    *b'[] {} "" "a" [[]] . .. / \\'.split(),
    *(b"", b"\0", b"\xff\xfe", b"\n", b"\r", "٣²".encode()),
    *(b"9" * 5000, b"[" * 100_000, b"a" * 200_000, b"<a>" * 50_000),
    b'<!DOCTYPE a [<!ENTITY a "' + b"a" * 1000 + b'"><!ENTITY b "' + b"&a;" * 1000 + b'">]>',
]
DATA_YAML = b"path: .\ntrain: [.]\nnames:\n  0: face\nkpt_shape: [5, 3]\n"
PORTRAIT = np.array(Image.open(ROOT / "examples/astronaut.jpg").resize((96, 96)))
with zipfile.ZipFile(ROOT / "src/fuseface/models/fast.fuseface") as shipped:
    MEMBERS = {name: shipped.read(name) for name in shipped.namelist() if "npz" not in name}
    MEMBERS["manifest.json"] = json.dumps(
        json.loads(MEMBERS["manifest.json"]) | {"provenance": {}}
    ).encode()
    MEMBERS["weights.npz"] = b""


def mutate_bytes(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        words = [
            match.span() for match in re.finditer(rb'[\w.\-]+|"[^"]*"|\[[^][]*]', content[:5000])
        ]
        start = rng.randrange(len(content) + 1)
        start, stop = (
            rng.choice(words)
            if words and rng.random() < 0.7
            else (start, start + rng.randrange(20))
        )
        replacement = rng.choice(
            [rng.choice(TOKENS)] * 3 + [content[start:stop] * 2, rng.randbytes(2)]
        )
        content = content[:start] + replacement + content[stop:] * (rng.random() > 0.03)
    return content


def fuzz_labels(directory, rng):
    name = rng.choice(list(LABELS))
    (directory / name).write_bytes(mutate_bytes(LABELS[name].encode(), rng))
    if rng.random() < 0.2:
        (directory / "data.yaml").write_bytes(mutate_bytes(DATA_YAML, rng))
    records = read_annotated_dataset(directory).records
    assert all(np.isfinite(record.boxes).all() for record in records)
    score_custom(
        records, [Detections.from_arrays(np.array([[1, 2, 30, 40]]), np.ones(1))] * len(records)
    )


def fuzz_benchmark_labels(directory, rng):
    (directory / "FDDB-folds").mkdir()
    (directory / "FDDB-folds/FDDB-fold-01-ellipseList.txt").write_bytes(
        mutate_bytes(b"a\n1\n20 15 1.5 40 40 1\n", rng)
    )
    if records := read_fddb(directory, [1]):
        score_fddb(
            records, [Detections.from_arrays(np.array([[1, 2, 30, 40]]), np.ones(1))] * len(records)
        )
    (directory / "a.pts").write_bytes(
        mutate_bytes(b"version: 1\nn_points: 68\n{\n" + b"1 2\n" * 68 + b"}", rng)
    )
    read_helen(directory)


def fuzz_results(directory, rng):
    path = directory / rng.choice(list(RESULTS))
    path.write_bytes(mutate_bytes(RESULTS[path.name].encode(), rng))
    ellipses = np.array([[20, 15, 1.5, 40, 40]])
    records = [
        ImageAnnotation.from_arrays(
            "a.jpg", directory / "a.jpg", [[10, 20, 40, 60]], ellipses=ellipses
        )
    ]
    detections = read_detections(path, records)
    score_custom(records, detections), score_fddb(records, detections)
    if path.suffix != ".txt":
        for result in read_results(path):
            blur(PORTRAIT, result.faces)


def fuzz_models(directory, rng):
    members, selector = dict(MEMBERS), rng.random()
    name = "manifest.json" if selector < 0.7 else rng.choice(list(members))
    if selector < 0.8:
        members[name] = mutate_bytes(members[name], rng)
    elif selector < 0.9:
        members[name] = members[rng.choice(list(members))]
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    content = file.getvalue()
    (directory / "model").write_bytes(
        content if selector < 0.9 else content[:-400] + mutate_bytes(content[-400:], rng)
    )
    Detector(directory / "model", threads=1).detect(PORTRAIT)


def raise_timeout(*_):
    raise SystemExit(f"an input took over {MAX_SECONDS} seconds")


def main(case_count, seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    signal.signal(signal.SIGALRM, raise_timeout)
    image = io.BytesIO()
    Image.new("RGB", (100, 80)).save(image, "JPEG")
    outcomes, failures = Counter(), {}
    while outcomes.total() < int(case_count):
        case = f"{seed}-{outcomes.total()}"
        rng = random.Random(case)
        (target,) = rng.choices(
            [fuzz_labels, fuzz_benchmark_labels, fuzz_results, fuzz_models], [10, 2, 10, 1]
        )
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "a.jpg").write_bytes(image.getvalue())
            signal.alarm(MAX_SECONDS)
            try:
                target(Path(directory), rng)
                outcomes["results"] += 1
            except FusefaceError:
                outcomes["clear errors"] += 1
            except Exception as error:
                outcomes["failures"] += 1
                project_frames = [
                    f for f in traceback.extract_tb(error.__traceback__) if str(ROOT) in f.filename
                ]
                failures.setdefault(
                    (project_frames[-1].filename, project_frames[-1].lineno),
                    f"case {case}: {error!r:.200}",
                )
    signal.alarm(0)
    print(
        dict(outcomes),
        *(f"{file}:{line}, {message}" for (file, line), message in failures.items()),
        sep="\n",
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
