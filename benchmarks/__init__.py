"""Benchmarks against other detectors. Run `python -m benchmarks --help` in the repository root."""
