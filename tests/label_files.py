"""The same two faces of `a.jpg` in each label format, and some results for it."""

import json
from pathlib import Path

from PIL import Image

BOXES = [[10, 20, 40, 60], [50, 10, 70, 30]]
VOC_OBJECT = """<object>
<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>
</object>
"""
VOC_OBJECTS = VOC_OBJECT.format(11, 21, 40, 60) + VOC_OBJECT.format(51, 11, 70, 30)
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg"}],
    "annotations": [{"image_id": 1, "bbox": b} for b in ([10, 20, 30, 40], [50, 10, 20, 20])],
}
LABELS = {
    "gt.txt": "a.jpg\n2\n10 20 30 40 0 0 0 0 0 0\n50 10 20 20 0 0 0 0 0 0\n",
    "label.txt": "# a.jpg\n10 20 30 40" + " 15 25 0" * 5 + " 0.9\n50 10 20 20" + " -1" * 16 + "\n",
    "a.txt": "0 0.25 0.5 0.3 0.5\n0 0.6 0.25 0.2 0.25\n",
    "a.xml": f"<annotation>\n{VOC_OBJECTS}</annotation>\n",
    "faces.csv": "file,x1,y1,x2,y2\na.jpg,10,20,40,60\na.jpg,50,10,70,30\n",
    "_annotations.txt": "a.jpg 10,20,40,60,0 50,10,70,30,0\n",
    "coco.json": json.dumps(COCO, indent=1),
}
FACE = {"box": [1, 2, 30, 40], "score": 0.9, "landmarks": [[5, 6]] * 5, "track": 2}
RESULTS = {
    "results.jsonl": json.dumps(
        {"file": "a.jpg", "width": 9, "height": 8, "frame": 0, "time": 0.5, "faces": [FACE]}
    ),
    "results.csv": "file,image_width,frame,time,track,score,x,y,w,h\na.jpg,9,0,0.5,2,0.9,1,2,3,4\n",
    "boxes.txt": "a\n2\n1 2 30 40 0.9\n5 6 30 40 0.8\n",
    "ellipses.txt": "a\n1\n20 15 1.5 40 40 0.9\n",
    "afw.txt": "a 0.9 1 2 30 40\na 0.8 5 6 30 40\n",
}
YOLO_LINE = "0 0.25 0.5 0.3 0.5\n"
"""`BOXES[0]`, in an image of 100×80."""


def write_dataset(root, files):
    """Write each file's text; or a black 100×80 image, where the value is None or its EXIF."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            Image.new("RGB", (100, 80)).save(path, exif=content or b"")
    return root


def make_yolo_files(*stems, line=YOLO_LINE):
    """Return an image and a label file for each path such as "images/train/a"."""
    labels = {f"{stem.replace('images', 'labels')}.txt": line for stem in stems}
    return dict.fromkeys(f"{stem}.jpg" for stem in stems) | labels


def format_coco(*names, class_ids=(1,), **image_fields):
    """Return a COCO file in which each image has `BOXES[0]` once for each of `class_ids`."""
    return json.dumps(
        {
            "categories": [{"id": i, "name": n} for i, n in enumerate(["all", "face", "person"])],
            "images": [{"id": i, "file_name": n, **image_fields} for i, n in enumerate(names)],
            "annotations": [
                {"image_id": index, "category_id": class_id, "bbox": [10, 20, 30, 40]}
                for index in range(len(names))
                for class_id in class_ids
            ],
        }
    )
