"""Benchmark protocols and plots."""
