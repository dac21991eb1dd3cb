"""The paper's own backbones and its sliding-window detection. Only the `paper` model needs them."""
