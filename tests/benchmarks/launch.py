"""What Prefect adds to a small audit: `fairsoft run` beside `fairsoft run --direct`.

python -m tests.benchmarks.launch
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.audit.harness import people
from tests.flows.harness import Project

PAIRS = 5


def seconds(project, *options):
    """On the clock, and of CPU in all its processes."""
    environment = os.environ | {"PREFECT_HOME": str(project.folder), "PREFECT_API_URL": ""}
    command = [Path(sys.executable).with_name("fairsoft"), "run", *options]
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=project.folder, env=environment, check=True, capture_output=True)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return time.perf_counter() - start, cpu


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        project.load(people(160))
        print("first use: {:.1f} s, CPU {:.1f} s".format(*seconds(project)))
        pairs = [(seconds(project, "--direct"), seconds(project)) for _ in range(PAIRS)]
    for index, kind in enumerate(["clock", "CPU"]):
        direct, flow = (statistics.median(pair[side][index] for pair in pairs) for side in (0, 1))
        print(f"{kind}: --direct {direct:.1f} s, flow {flow:.1f} s, added {flow - direct:.1f} s")
