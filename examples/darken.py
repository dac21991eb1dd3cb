"""Make a domain that the model has not seen: WIDER dev, dark and noisy, in two labelled halves.

python examples/darken.py DATA/wider dark
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from fuseface import box_ops, read_image
from fuseface.evaluation.benchmark import load_benchmark

LIGHT, NOISE, LEAST_FACE = 0.15, 8, 24

wider, output = map(Path, sys.argv[1:])
records = load_benchmark("wider", wider).select_subset(wider / "val_dev.txt").records
rng = np.random.default_rng(0)
for half, chosen in (("learn", records[::2]), ("unseen", records[1::2])):
    (output / half).mkdir(parents=True)
    images, faces = [], []
    for number, record in enumerate(chosen):
        pixels = read_image(record.path)
        dark = pixels * np.float32(LIGHT) + NOISE * rng.standard_normal(pixels.shape, np.float32)
        Image.fromarray(dark.clip(0, 255).astype(np.uint8)).save(
            output / half / f"{number}.jpg", quality=90
        )
        images.append({"id": number, "file_name": f"{number}.jpg"})
        # Smaller faces are lost in the noise. As crowds, they count neither way.
        faces += [
            {"image_id": number, "bbox": box, "iscrowd": int(max(box[2:]) < LEAST_FACE)}
            for box in box_ops.xyxy_to_xywh(record.boxes).tolist()
        ]
    (output / half / "labels.json").write_text(json.dumps({"images": images, "annotations": faces}))
