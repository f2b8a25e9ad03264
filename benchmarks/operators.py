"""`ops` beside `torch.utils.benchmark.Timer` and operator_benchmark's rule; and whether it names the case that changed.

python benchmarks/operators.py [BENCHMARK...]
"""

import math
import statistics
import tempfile
import time
import timeit
from contextlib import closing
from functools import partial

import operator_subjects
import torch
from side_by_side import HERE, in_turns, main, measured, share
from torch.utils.benchmark import Timer

from infermeter.core.analysis.metrics import latency_estimate
from infermeter.core.measuring.loop import Loop
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import open_pool
from infermeter.core.processes.workspace import Workspace
from infermeter.core.spec.case import Case
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.text.digits import quantity
from infermeter.sources.program import Program

SUITE = HERE / "operator_subjects.py"
SIZES = [("add", 16), ("add", 16384), ("add", 2**20), ("matmul", 256), ("matmul", 768), ("matmul", 1152)]


def ours(pool, name, n, seconds=None):
    """One case of a running command, on one thread."""
    return median_of(Case(f"{SUITE}:{name}", "op", threads=1, params={"n": n}, direction="forward"), pool, seconds)


def median_of(case, pool, seconds):
    outcome = Loop([case], pool, SamplingSettings(time=seconds), Rules(), 0.05).run()
    pool.forget()
    return latency_estimate(outcome.traces[0].blocks, 0.95).value


def timer(function, x, y):
    return Timer("f(x, y)", globals={"f": function, "x": x, "y": y}).blocked_autorange(min_run_time=0.05).median


def beside_timer():
    """In one process and on the same tensors, so that only the way of timing differs."""
    with closing(Workspace()) as workspace:
        for name, n in SIZES:
            function, inputs = getattr(operator_subjects, name)(n)
            pool, case = LivePool(workspace, {name: Program(function, inputs)}), Case(name, "op", threads=1)
            found = in_turns(partial(median_of, case, pool, 0.05), partial(timer, function, *inputs), 100)
            yield f"{name}, {quantity(timer(function, *inputs), 's', 2)}: ours over `Timer`'s", found


def in_workers():
    """Against a `Timer` in this process, whose allocator has another history."""

    def theirs(name, n):
        function, inputs = getattr(operator_subjects, name)(n)
        return timer(function, *inputs)

    with open_pool(600) as pool:
        for size in SIZES:
            found = in_turns(partial(ours, pool, *size, 0.06), partial(theirs, *size), 60)
            yield f"{size[0]}, n={size[1]}: ours over `Timer`'s", found


def doubling(name, n):
    """100 calls to warm up; then a batch of 100, doubled until one takes over a second; the median of their means."""
    function, inputs = getattr(operator_subjects, name)(n)
    loop, count, means = timeit.Timer(partial(function, *inputs)), 100, []
    loop.timeit(100)
    while not means or (means[-1] * count / 2 <= 1 and count / 2 <= 1e6):
        means.append(loop.timeit(count) / count)
        count *= 2
    return statistics.median(means)


def beside_doubling():
    """Precision is the deviation of the reported figure from run to run."""
    torch.set_num_threads(1)
    with open_pool(600) as pool:
        ours(pool, *SIZES[0])
        for size in (SIZES[0], SIZES[2], SIZES[3]):
            runs = {"ours": [], "the rule": []}
            for _ in range(14):
                for name, measure in zip(runs, (partial(ours, pool), doubling)):
                    start = time.perf_counter()
                    runs[name].append((math.log(measure(*size)), time.perf_counter() - start))
            told = (
                f"{name} {statistics.stdev(log for log, _ in each):.1%} in {statistics.mean(s for _, s in each):.2f} s"
                for name, each in runs.items()
            )
            yield f"{size[0]}, n={size[1]}: deviation over 14 runs, and time for one", "; ".join(told)


def command(*words):
    with tempfile.TemporaryDirectory() as folder:
        return measured(folder, "ops", *words)


def short_suite():
    runs = [command() for _ in range(3)]
    count = sum(each["status"] == "ok" for each in runs[0][1]["results"])
    yield f"The short suite, {count} cases", ", ".join(f"{seconds:.0f} s" for seconds, _ in runs)


def verdicts(slow):
    seconds, document = command("assorted", "--suite", SUITE, "--threads", 1, "--vs", f"set=slow={slow}")
    return seconds, {each["case"]["params"]["number"]: each["verdict"] for each in document["comparisons"]}


def power():
    """Each of the 50 has the same share of the error as it would have if it alone were slowed."""
    yield "All 50 cases are 5% slower: named", share([each == "slower" for each in verdicts("all")[1].values()])


def naming():
    named, blamed, times = [], [], []
    for slow in range(2, 50, 9):
        seconds, found = verdicts(slow)
        named.append(found.pop(slow) == "slower")
        blamed.append(sum(verdict in ("faster", "slower") for verdict in found.values()))
        times.append(seconds)
    yield f"One of 50 cases is 5% slower: it is named, in {statistics.median(times):.0f} s", share(named)
    yield f"Runs in which another is named ({sum(blamed)} of {49 * len(blamed)} cases)", share(list(map(bool, blamed)))


if __name__ == "__main__":
    main([beside_timer, in_workers, beside_doubling, short_suite, power, naming])
