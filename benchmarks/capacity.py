"""Capacity beside a simulation's, latency under load beside MLPerf LoadGen's, and the cost of dispatching.

    python benchmarks/capacity.py [BENCHMARK...]

INFERMETER_TRIALS sets the number of trials, which is 10. `beside_loadgen` needs the package mlcommons-loadgen.
"""

import importlib.util
import math
import os
import queue
import re
import statistics
import sys
import tempfile
import threading
from pathlib import Path

from side_by_side import HERE, SUBJECTS, main, ratio, run, share
from subjects import known_length

sys.path.append(str(HERE.parent / "tests"))
from queue_simulation import search, true_capacity

TRIALS = int(os.environ.get("INFERMETER_TRIALS", "10"))
TEN_MS = (f"{SUBJECTS}:known_length", "--set", "seconds=0.01")


def told(found, truth):
    """Of pairs of a capacity and its bounds."""
    errors = [value / truth - 1 for value, _, _ in found if value]
    bounded = [(low, high) for _, low, high in found if low]
    reach = statistics.median(math.sqrt(high / low) - 1 for low, high in bounded)
    holds = share([low <= truth <= high for low, high in bounded])
    return f"{truth:.1f} | {statistics.fmean(errors):+.1%}, {max(errors, key=abs):+.1%} | {holds} | {reach:.0%}"


def simulated():
    """The real search on virtual queues, also where the machine's speed differs by 12% from round to round."""
    queues = (
        (1, "varied", 0.05),
        (2, "varied", 0.1),
        (1, "exponential", 0.1),
        (2, "fixed", 0.015),
        (8, "varied", 0.025),
    )
    for instances, service, limit in queues:
        truth = true_capacity(instances, service, 95, limit, 150_000)
        for noise in (0.0, 0.12):
            records = (search(seed, {"p95": limit}, (instances, service, 1), noise=noise) for seed in range(2 * TRIALS))
            found = [(each.value, each.low, each.high) for each in (r.results[0].metrics["capacity"] for r in records)]
            yield f"{instances}, {service}, {limit * 1e3:g} ms, {noise:.0%}", told(found, truth)


def known_call():
    for instances in (1, 2):
        found, walls = [], []
        for seed in range(TRIALS):
            with tempfile.TemporaryDirectory() as folder:
                words = ("--instances", instances, "--rate", "max", "--limit", "p95=50ms", "--seed", seed)
                seconds, record = run(folder, *TEN_MS, *words)
            found.append(tuple(map(record["results"][0]["metrics"]["capacity"].get, ("value", "low", "high"))))
            walls.append(seconds)
        truth = true_capacity(instances, "fixed", 95, 0.05, 300_000)
        yield f"{instances} x 10 ms", f"{told(found, truth)} | {statistics.median(walls):.0f} s, {max(walls):.0f} s"


def dispatch():
    for words in (("--rate", 50), ("--rate", 120, "--instances", 2), ("--instances", 2)):
        with tempfile.TemporaryDirectory() as folder:
            found = run(folder, *TEN_MS, *words, "--time", "3s")[1]["results"][0]["metrics"]["dispatch"]
        yield " ".join(map(str, words)), " | ".join(f"{found[name] * 1e6:.0f} us" for name in ("value", "mean", "p95"))


def loadgen_p95(call, rate, seconds, seed):
    """Its server scenario, with one thread that takes the queries from a queue."""
    import mlperf_loadgen as loadgen

    waiting = queue.SimpleQueue()

    def serve():
        while (query := waiting.get()) is not None:
            call()
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query, 0, 0)])

    settings, logs = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps, settings.server_target_latency_ns = rate, 10**9
    settings.min_duration_ms, settings.min_query_count, settings.schedule_rng_seed = seconds * 1000, 100, seed
    system = loadgen.ConstructSUT(lambda queries: [waiting.put(each.id) for each in queries], lambda: None)
    samples = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None)
    (thread := threading.Thread(target=serve)).start()
    with tempfile.TemporaryDirectory() as folder:
        logs.log_output.outdir, logs.enable_trace = folder, False
        loadgen.StartTestWithLogSettings(system, samples, settings, logs)
        summary = Path(folder, "mlperf_log_summary.txt").read_text()
    waiting.put(None)
    thread.join()
    loadgen.DestroyQSL(samples)
    loadgen.DestroySUT(system)
    return int(re.search(r"95\.00 percentile latency \(ns\) *: (\d+)", summary)[1]) / 1e9


def beside_loadgen():
    """A call of 4 ms at half load. LoadGen's issuing thread needs the interpreter's lock, so that is given up often."""
    sys.setswitchinterval(1e-4)
    ratios = []
    for seed in range(max(3, TRIALS // 2)):
        with tempfile.TemporaryDirectory() as folder:
            words = ("--set", "seconds=0.004", "--rate", 125, "--iterations", 1250, "--seed", seed)
            ours = run(folder, f"{SUBJECTS}:known_length", *words)[1]["results"][0]["metrics"]["latency"]["p95"]
        ratios.append(ours / loadgen_p95(known_length(0.004), 125, 10, seed))
    yield "Our p95 over LoadGen's", ratio(ratios)


if __name__ == "__main__":
    main([simulated, known_call, dispatch] + [beside_loadgen] * bool(importlib.util.find_spec("mlperf_loadgen")))
