"""The detection pipeline, one module per stage, and the model file format."""
