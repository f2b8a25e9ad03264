"""Measure every figure of docs/benchmarks.md, part by part, and say how long each part took.

    python benchmarks/all.py [PART...]

A part is a script, such as `gating`, or one of its benchmarks, such as `gating.bisect_quiet`. Nothing else may run.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def on_both_machines(*benchmarks):
    return [f"{benchmark}_{machine}" for benchmark in benchmarks for machine in ("quiet", "bursty")]


BENCHMARKS_BY_SCRIPT = {
    "correctness": ["mistakes", "honest"],
    "verdicts": [*on_both_machines("identical", "torch_timers", "planted"), "one_layer_fewer"],
    "peers": ["one_case"],
    "gating": ["suite_of_twenty", *on_both_machines("gate", "bisect")],
    "tuning": [*on_both_machines("identical", "picks"), "budget", "for_latency", "for_throughput"],
    "capacity": ["simulated", "simulated_servers", *on_both_machines("known_call")],
    "quality": ["error_rates"],
    "servers": ["ranks", "error_rates", "mock_under_load", "capacity", "beside_guidellm"],
    "kernel_checks": ["mistakes", "identical", "wall_time", "loading"],
    "tasks": [
        *["classes", "multi_label", "regression", "entities", "questions", "embeddings", "reranking"],
        *["translation", "chat", "speech", "detection"],
    ],
}
#: These scripts read public data that is no part of the repository, from the folder that this variable names.
DATA_VARIABLES = {"kernel_checks": "KERNELBENCH", "tasks": "INFERMETER_TASK_DATA"}


def run_part(script, benchmark):
    """Run one benchmark in a process of its own, and return whether it ended without an error."""
    print(f"\n## {script}.{benchmark}", flush=True)
    variable = DATA_VARIABLES.get(script)
    if variable and variable not in os.environ:
        print(f"Not measured: set {variable}, as benchmarks/{script}.py describes.", flush=True)
        return True
    start = time.monotonic()
    status = subprocess.run([sys.executable, HERE / f"{script}.py", benchmark], check=False).returncode
    print(f"It {'failed after' if status else 'took'} {time.monotonic() - start:.0f} s.", flush=True)
    return status == 0


def main(names):
    parts = [(script, benchmark) for script, benchmarks in BENCHMARKS_BY_SCRIPT.items() for benchmark in benchmarks]
    chosen = [] if names else parts
    for name in names:
        matching = [part for part in parts if name in (part[0], ".".join(part))]
        if not matching:
            sys.exit(f"There is no part {name}. Choose from: {', '.join(map('.'.join, parts))}")
        chosen += matching
    start = time.monotonic()
    failed = [".".join(part) for part in chosen if not run_part(*part)]
    print(f"\nAll of it took {(time.monotonic() - start) / 60:.0f} minutes.")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
