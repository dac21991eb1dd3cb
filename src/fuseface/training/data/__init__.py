"""Training data: sources, decoding, augmentation and ground-truth matching."""
