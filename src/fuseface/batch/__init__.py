"""Batch processing: input discovery, workers, outputs and their manifests."""
