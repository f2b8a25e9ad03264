"""Measure every figure of docs/benchmarks.md, part by part, and say how long each part took.

    python benchmarks/all.py [PART...]

A part is a script, such as `gating`, or one of its benchmarks, such as `gating.gate_quiet`. Nothing else may run.
"""

import os
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent


def parts_of(script, *benchmarks):
    return [f"{script}.{benchmark}" for benchmark in benchmarks]


def on_both_machines(script, *benchmarks):
    return [f"{part}_{machine}" for part in parts_of(script, *benchmarks) for machine in ("quiet", "bursty")]


#: These report no time and need only one core, so they run side by side. The longest come first.
UNTIMED_PARTS = [
    *parts_of("quality", "error_rates"),
    *parts_of("capacity", "simulated", "simulated_servers"),
    *parts_of("tasks", "chat", "detection", "speech", "translation", "questions", "reranking"),
    *parts_of("tasks", "multi_label", "entities", "embeddings", "regression", "classes"),
]
#: Each of these has the machine to itself.
LONE_PARTS = [
    *parts_of("correctness", "mistakes", "honest"),
    *parts_of("kernel_checks", "mistakes", "identical"),
    *parts_of("servers", "ranks", "error_rates", "mock_under_load"),
    *on_both_machines("verdicts", "identical", "torch_timers"),
    *parts_of("verdicts", "one_layer_fewer"),
    *parts_of("peers", "one_case"),
    *parts_of("gating", "suite_of_twenty"),
    *on_both_machines("gating", "gate", "bisect"),
    *on_both_machines("tuning", "identical", "picks"),
    *parts_of("tuning", "budget", "for_latency", "for_throughput"),
    *on_both_machines("capacity", "known_call"),
]
#: These scripts read public data that is no part of the repository, from the folder that this variable names.
DATA_VARIABLES = {"kernel_checks": "KERNELBENCH", "tasks": "INFERMETER_TASK_DATA"}


def run_part(part, launcher=()):
    """Run one benchmark in a process of its own, print its figures, and return whether it ended without an error."""
    script, benchmark = part.split(".")
    variable = DATA_VARIABLES.get(script)
    if variable and variable not in os.environ:
        print(f"\n## {part}\nNot measured: set {variable}, as benchmarks/{script}.py describes.", flush=True)
        return True
    start = time.monotonic()
    command = [*launcher, sys.executable, HERE / f"{script}.py", benchmark]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    ending = f"It {'failed after' if done.returncode else 'took'} {time.monotonic() - start:.0f} s."
    print(f"\n## {part}\n{done.stdout}{ending}", flush=True)
    return done.returncode == 0


def run_side_by_side(parts):
    """Run each part on a core of its own, and return whether each ended without an error."""
    free_cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def run_on_a_free_core(part):
        core = free_cores.get()
        succeeded = run_part(part, ("taskset", "--cpu-list", str(core)))
        free_cores.put(core)
        return succeeded

    with ThreadPoolExecutor(free_cores.qsize()) as threads:
        return list(threads.map(run_on_a_free_core, parts))


def chosen_from(parts, names):
    """Return the parts that these names ask for, or all of them if there is no name."""
    return [part for part in parts if not names or part in names or part.partition(".")[0] in names]


def main(names):
    for name in names:
        if not chosen_from(UNTIMED_PARTS + LONE_PARTS, [name]):
            sys.exit(f"There is no part {name}. Choose from: {', '.join(sorted(UNTIMED_PARTS + LONE_PARTS))}")
    start = time.monotonic()
    untimed, lone = chosen_from(UNTIMED_PARTS, names), chosen_from(LONE_PARTS, names)
    successes = run_side_by_side(untimed) + [run_part(part) for part in lone]
    print(f"\nAll of it took {(time.monotonic() - start) / 60:.1f} minutes.")
    failed = [part for part, succeeded in zip(untimed + lone, successes) if not succeeded]
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
