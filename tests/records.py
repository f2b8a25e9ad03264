"""Small saved records, made up for the tests."""

import itertools

from infermeter import Report
from infermeter.core.spec.record import Block, Error, Metric, Result, Run

_ids = map(str, itertools.count())


def result(seconds=0.01, processes=5, name="m", **case):
    """`seconds=None` makes a failed one."""
    case = {"model": "m", "params": {}, **case}
    if seconds is None:
        return Result(next(_ids), "model", name, case, "failed", error=Error("crash", name, "load", stderr=[name]))
    samples = [Block("timed", p, p, [seconds * (1 + (p - processes // 2) / 1000)]) for p in range(processes)]
    latency = Metric(seconds, "s", low=seconds * 0.99, high=seconds * 1.01, p90=seconds * 1.1, count=processes)
    return Result(next(_ids), "model", name, case, "ok", {"latency": latency}, samples=samples)


def report(*results, **environment):
    run = Run(next(_ids), environment)
    return Report([run], [Result(**{**vars(each), "run": run.id}) for each in results])
