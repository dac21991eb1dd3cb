"""The state and the background work behind `fuseface review`. It does not import FastAPI."""
