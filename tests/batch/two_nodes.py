"""Run a job on a two-node Ray cluster, and kill the first worker that reaches `07.jpg`.

`test_ray_backend.py` starts this in its own network namespace.
"""

import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

from ray.cluster_utils import Cluster

from fuseface.batch.inputs import Inputs
from fuseface.batch.jobs import DetectJob
from fuseface.batch.runner import BatchRunner


@dataclass(frozen=True)
class CrashingJob(DetectJob):
    marker_directory: Path = Path()

    def get_output_path(self, input_file):
        import ray

        (self.marker_directory / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        if input_file.path.name == "07.jpg" and not (self.marker_directory / "killed").exists():
            (self.marker_directory / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1")
        job = CrashingJob(marker_directory=Path.cwd())
        with BatchRunner(job, Inputs(sys.argv[1:]), ray_address=cluster.address) as runner:
            lines = [json.dumps(result.to_json()) for result in runner.iter_results()]
        Path("results.jsonl").write_text("\n".join(lines))
    finally:
        cluster.shutdown()
