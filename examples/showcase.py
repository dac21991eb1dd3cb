"""Make the README's picture: `python examples/showcase.py`."""

from pathlib import Path

import numpy as np
from PIL import Image

import fuseface

root = Path(__file__).parent.parent
upright = fuseface.read_image(root / "examples/astronaut.jpg")[:288, 80:368]
turned = np.rot90(upright)
faces, turned_faces = fuseface.detect(upright), fuseface.detect(turned)
(aligned,) = fuseface.crop(turned, turned_faces, align=True, size=288)
panels = [
    fuseface.draw(upright, faces),
    fuseface.blur(upright, faces),
    fuseface.draw(turned, turned_faces),
    aligned,
]
Image.fromarray(np.hstack(panels)).save(root / "docs/example.jpg", quality=90)
