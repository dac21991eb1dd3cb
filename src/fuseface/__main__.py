"""The entry point of `fuseface` and `python -m fuseface`."""

import gc
import os


def run_command() -> None:
    """Import the application without garbage collection, which would find nothing, and run it."""
    # The OpenBLAS threads of NumPy and OpenCV would each spin for 0.1 s after they are created.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    gc.disable()
    from fuseface.cli.app import main

    gc.freeze()
    gc.enable()
    main()


if __name__ == "__main__":
    run_command()
