"""Capacity beside a simulation's, latency under load beside MLPerf LoadGen's, and the cost of dispatching.

    python benchmarks/capacity.py [BENCHMARK...]

INFERMETER_FIRST_SEED gives the simulations other seeds.
`beside_loadgen` needs the package mlcommons-loadgen.
"""

import importlib.util
import itertools
import math
import os
import queue
import re
import statistics
import sys
import tempfile
import threading
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from neighbour import quiet_and_bursty
from side_by_side import HERE, SUBJECTS, main, ratio, run, share, trials
from subjects import known_length

sys.path.append(str(HERE.parent / "tests"))
import queue_simulation
import server_simulation

FIRST_SEED = int(os.environ.get("INFERMETER_FIRST_SEED", "0"))
#: A call that waits, so that a neighbour does not lower the true capacity.
TEN_MS = (f"{SUBJECTS}:waiting", "--set", "seconds=0.01")


#: By the number of slots, how many times 10 ms a request takes on average. Many slots go with long requests.
FACTORS_BY_SLOTS = {1: 1, 2: 1, 8: 4, 32: 16}
#: The p95 of each kind of service, where it takes 10 ms on average.
P95_ALONE = {"fixed": 0.01, "varied": 0.0178, "exponential": 0.03}
#: A limit is this many times the p95 of a lone request.
LIMIT_FACTORS = {"loose": 4.0, "tight": 1.4}
NOISES = (0.0, 0.12)
#: Each server's slots, the fewest and the most tokens of its answers, and the metric and seconds of its limit.
SERVERS = (
    (1, (16, 16), "ttft", 0.6),
    (1, (16, 16), "ttft", 3.0),
    (2, (16, 16), "ttft", 1.0),
    (4, (16, 16), "ttft", 0.6),
    (4, (16, 16), "ttft", 1.0),
    (16, (16, 16), "ttft", 1.0),
    (4, (4, 28), "latency", 6.0),
    (16, (4, 28), "latency", 12.0),
)
SUMMARY_HEADER = "Figures | Error: mean, worst | Interval holds the truth | Reach | Time"


class Search(NamedTuple):
    """What one search found, as multiples of the true capacity, and how long it took."""

    value: float | None
    low: float | None
    high: float | None
    seconds: float

    @classmethod
    def of(cls, figures, truth, seconds):
        """Return a search from its capacity and bounds in requests a second, any of which may be None."""
        return cls(*(figure and figure / truth for figure in figures), seconds)


def summary(searches):
    """Return the cells of a row: figures given, mean and worst error, intervals that hold, reach, and mean time."""
    errors = [search.value - 1 for search in searches if search.value]
    bounded = [search for search in searches if search.low]
    error = holds = reach = "none"
    if errors:
        error = f"{statistics.fmean(errors):+.1%}, {max(errors, key=abs):+.1%}"
    if bounded:
        holds = share([search.low <= 1 <= search.high for search in bounded])
        reach = f"{statistics.median(math.sqrt(search.high / search.low) - 1 for search in bounded):.0%}"
    seconds = statistics.fmean(search.seconds for search in searches)
    return f"{len(errors)}/{len(searches)} | {error} | {holds} | {reach} | {seconds:.0f} s"


def search_queue(seed, side, limit, noise, truth):
    """Run the real search on a virtual queue."""
    (result,) = queue_simulation.search(seed, {"p95": limit}, side, noise=noise).results
    capacity = result.metrics["capacity"]
    seconds = sum(block.seconds or 0.0 for block in result.samples)
    return Search.of((capacity.value, capacity.low, capacity.high), truth, seconds)


def simulated():
    """Search virtual queues, also where the machine's speed differs by 12% from round to round.

    The truth is the capacity at the machine's usual speed. Every search has a seed of its own.
    """
    yield "Slots, service, limit, noise", f"True capacity | {SUMMARY_HEADER}"
    seeds = itertools.count(FIRST_SEED)
    searches_by_group = {}
    for slots, service, tightness in itertools.product(FACTORS_BY_SLOTS, P95_ALONE, LIMIT_FACTORS):
        factor = FACTORS_BY_SLOTS[slots]
        limit = LIMIT_FACTORS[tightness] * P95_ALONE[service]
        if service == "exponential":
            truth = queue_simulation.erlang_capacity(slots, 95, limit) / factor
        else:
            truth = queue_simulation.true_capacity(slots, service, 95, limit, 300_000) / factor
        for noise in NOISES:
            side = (slots, service, factor)
            searches = [search_queue(next(seeds), side, limit * factor, noise, truth) for _ in trials(20)]
            searches_by_group.setdefault(f"All, {tightness}, {noise:.0%}", []).extend(searches)
            yield f"{slots}, {service}, {tightness}, {noise:.0%}", f"{truth:.1f} | {summary(searches)}"
    for group, searches in searches_by_group.items():
        yield group, f"| {summary(searches)}"


def simulated_servers():
    """Search slow virtual servers that batch their decoding, in six rounds of 32 arrivals."""
    yield "Slots, tokens, limit", f"True capacity | {SUMMARY_HEADER}"
    seeds = itertools.count(FIRST_SEED)
    for slots, tokens, metric, limit in SERVERS:
        server = server_simulation.Server(slots, tokens=tokens)
        truth = server_simulation.true_capacity(server, metric, limit, 10_000)
        searches = []
        for _ in trials(40):
            capacity, seconds = server_simulation.search(next(seeds), server, {f"{metric}.p90": limit})
            figures = astuple(capacity.estimate(0.05)) if capacity.crossing else (None, None, None)
            searches.append(Search.of(figures, truth, seconds))
        yield f"{slots}, {tokens[0]} to {tokens[1]}, {metric}.p90={limit:g}s", f"{truth:.3f} | {summary(searches)}"


def known_call():
    """Search real workers whose call sleeps for 10 ms.

    Waking up and handing over take a few percent more, so the simulation gets its service time from a separate run.
    """
    for instances in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            _, record = run(folder, *TEN_MS, "--instances", instances, "--time", "2s")
        stretch = record["results"][0]["metrics"]["mean_latency"]["value"] / 0.01
        truth = queue_simulation.true_capacity(instances, "fixed", 95, 0.05 / stretch, 300_000) / stretch
        searches = []
        for seed in trials(2, seconds=30):
            with tempfile.TemporaryDirectory() as folder:
                words = ("--instances", instances, "--rate", "max", "--limit", "p95=50ms", "--seed", seed)
                seconds, record = run(folder, *TEN_MS, *words)
            capacity = record["results"][0]["metrics"]["capacity"]
            searches.append(Search.of(map(capacity.get, ("value", "low", "high")), truth, seconds))
        yield f"{instances} x 10 ms", f"{truth:.1f} | {summary(searches)}"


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
    for seed in trials(5):
        with tempfile.TemporaryDirectory() as folder:
            words = ("--set", "seconds=0.004", "--rate", 125, "--iterations", 1250, "--seed", seed)
            ours = run(folder, f"{SUBJECTS}:known_length", *words)[1]["results"][0]["metrics"]["latency"]["p95"]
        ratios.append(ours / loadgen_p95(known_length(0.004), 125, 10, seed))
    yield "Our p95 over LoadGen's", ratio(ratios)


if __name__ == "__main__":
    benchmarks = [simulated, simulated_servers, *quiet_and_bursty(known_call), dispatch]
    if importlib.util.find_spec("mlperf_loadgen"):
        benchmarks.append(beside_loadgen)
    main(benchmarks)
