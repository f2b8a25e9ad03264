"""How often verdicts are wrong, with real workers and a real model, beside other ways to compare.

    python benchmarks/calibration.py [PATTERN]

Each trial is appended to benchmarks/results/calibration.jsonl as it ends, and a second start goes on
from there. No trial is ever repeated or dropped. Delete the file to measure anew.
"""

import contextlib
import json
import math
import site
import statistics
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import subjects
from neighbour import bursty_neighbour
from scipy import stats
from side_by_side import new_pool

import infermeter
from infermeter.core.analysis.group import analyse_group
from infermeter.core.analysis.measured import Context
from infermeter.core.measuring.loop import Loop
from infermeter.core.processes.inspection import check_cases
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import TakeBlock, Wanted
from infermeter.core.spec.record import Run
from infermeter.core.spec.settings import Rules, SamplingSettings

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results" / "calibration.jsonl"
MODEL = f"{HERE / 'subjects.py'}:encoder"
CLEANUP = contextlib.ExitStack()


@dataclass(frozen=True)
class Row:
    method: str
    planted: float
    #: For both sides together.
    seconds: float
    bursty: bool
    trials: int

    @property
    def name(self):
        return f"{self.method}, {self.planted:.0%}, {'bursty' if self.bursty else 'quiet'}"

    @property
    def margin(self):
        return 0.005 if self.planted == 0.01 or self.method == "live" else 0.02


def sides(row, seed, python=None):
    return [
        Case(MODEL, threads=1, seed=seed),
        Case(MODEL, threads=1, seed=seed, params={"planted": row.planted}, python=python),
    ]


@cache
def shared_pool():
    """Both sides are forks of one server, so trials can share it and spare the import."""
    return new_pool(CLEANUP)


@cache
def scratch():
    return Path(CLEANUP.enter_context(tempfile.TemporaryDirectory()))


@cache
def other_interpreter():
    """A second environment, which sees torch but not infermeter."""
    folder = scratch() / "other"
    venv.create(folder, symlinks=True)
    next(folder.glob("lib/*/site-packages")).joinpath("torch.pth").write_text(site.getsitepackages()[0])
    return str(folder / "bin" / "python")


def told(record):
    comparison = record.comparisons[0]
    counted = [b for result in record.results for b in result.samples if b.phase in ("timed", "switch")]
    return {
        **{key: getattr(comparison, key) for key in ("ratio", "low", "high", "verdict")},
        "sampled": sum(sum(block.values) * block.calls for block in counted),
        "busy": any(finding.code == "busy_machine" for finding in record.results[0].findings),
    }


def through_the_loop(row, cases, pool):
    sampling_settings, rules = SamplingSettings(time=row.seconds / 2), Rules(margin=row.margin)
    outcome = Loop(cases, pool, sampling_settings, rules, alpha=0.05).run()
    context = Context(Run("", {}), "", ("", "candidate"), (), sampling_settings, rules, [])
    return told(analyse_group(cases, [{}, {}], outcome, context))


def interleaved(row, seed):
    return through_the_loop(row, sides(row, seed), shared_pool())


def two_interpreters(row, seed):
    with contextlib.ExitStack() as stack:
        pool, cases = new_pool(stack), sides(row, seed, other_interpreter())
        check_cases(pool, cases)
        return through_the_loop(row, cases, pool)


def live(row, seed):
    """Both sides call one model: two copies would really differ, by where their weights lie."""
    model = subjects.encoder(0.0, seed)
    first, second = subjects.slowed(model, 0.0), subjects.slowed(model, row.planted)
    options = {
        "threads": 1,
        "time": row.seconds / 2,
        "margin": row.margin,
        "output": scratch() / "live.jsonl",
    }
    report = infermeter.run(first, vs=second, **options)
    options["output"].unlink()
    return told(report)


def by_rank_test(row, first, second):
    ratio = statistics.median(second) / statistics.median(first)
    differs = stats.mannwhitneyu(first, second).pvalue < 0.05
    return {"ratio": ratio, "verdict": named(ratio, differs), "sampled": row.seconds}


def named(ratio, differs):
    return ("slower" if ratio > 1 else "faster") if differs else "inconclusive"


def back_to_back(row, seed):
    """One process after the other, and a rank test on their samples."""
    samples = []
    for case in sides(row, seed):
        worker = shared_pool().open(case, fingerprint=False).worker
        worker.ask(TakeBlock(Wanted(10**6, 0.03, 1, 0, False)))
        samples.append(worker.ask(TakeBlock(Wanted(10**6, row.seconds / 2, 1, 0, True))).samples.values)
        worker.close()
    return by_rank_test(row, *samples)


def torch_timers(row, seed):
    """Two `torch.utils.benchmark` timers in one process. It gives no verdict, so its samples get the rank test."""
    from torch.utils.benchmark import Timer

    timers = [Timer("call()", globals={"call": subjects.encoder(planted, seed)}) for planted in (0.0, row.planted)]
    return by_rank_test(row, *(timer.blocked_autorange(min_run_time=row.seconds / 2).times for timer in timers))


def pyperf_runs(row, seed):
    """Three processes a side, with pyperf's own significance test."""
    import pyperf
    from pyperf._utils import is_significant

    values = []
    for planted in (0.0, row.planted):
        file = scratch() / "pyperf.json"
        file.unlink(missing_ok=True)
        setup = f"import sys; sys.path.insert(0, {str(HERE)!r}); import subjects, torch; torch.set_num_threads(1)"
        setup += f"; call = subjects.encoder({planted}, {seed})"
        counts = ["--processes", "3", "--values", "3", "--loops", "200"]
        command = [sys.executable, "-m", "pyperf", "timeit", "-q", *counts, "-s", setup, "call()", "-o", file]
        subprocess.run(command, check=True, capture_output=True)
        values.append(pyperf.Benchmark.load(str(file)).get_values())
    ratio = statistics.fmean(values[1]) / statistics.fmean(values[0])
    return {
        "ratio": ratio,
        "verdict": named(ratio, is_significant(*values)[0]),
        "sampled": 200 * sum(map(sum, values)),
    }


METHODS = {
    "interleaved": interleaved,
    "two interpreters": two_interpreters,
    "live": live,
    "back to back": back_to_back,
    "torch.utils.benchmark": torch_timers,
    "pyperf": pyperf_runs,
}
PEERS = ("back to back", "torch.utils.benchmark")
ROWS = [
    Row("two interpreters", 0.0, 1.2, False, 100),
    Row("live", 0.01, 1, False, 40),
    Row("interleaved", 0.03, 5, False, 40),
    Row("interleaved", 0.01, 20, False, 40),
    Row("two interpreters", 0.0, 1.2, True, 100),
    *(Row(peer, 0.0, 1.2, bursty, 100) for bursty in (False, True) for peer in PEERS),
    Row("interleaved", 0.03, 5, True, 40),
    Row("pyperf", 0.0, 1.2, False, 10),
    *(Row("interleaved", 0.0, 1.2, bursty, 100) for bursty in (False, True)),
    Row("live", 0.01, 1, True, 40),
    Row("live", 0.0, 1, False, 100),
    *(Row(peer, 0.03, 5, False, 40) for peer in PEERS),
    Row("interleaved", 0.01, 20, True, 40),
]


def recorded():
    return [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []


def run_trial(row, seed):
    with bursty_neighbour() if row.bursty else contextlib.nullcontext():
        found = METHODS[row.method](row, seed)
    RESULTS.parent.mkdir(exist_ok=True)
    with RESULTS.open("a") as file:
        print(json.dumps({"row": row.name, "seed": seed, **found}), file=file)


def rate(count, total):
    interval = stats.binomtest(count, total).proportion_ci()
    return f"{count}/{total} ({interval.low:.0%} to {interval.high:.0%})"


def table():
    lines = [
        "| Method | Planted | Machine | Sampling: limit, median | Wrong verdict | Found | Covered | Error (rms) |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for row in sorted(ROWS, key=lambda row: (row.planted, row.bursty, list(METHODS).index(row.method))):
        trials = [trial for trial in recorded() if trial["row"] == row.name]
        if not trials:
            continue
        truth, total = 1 + row.planted, len(trials)
        wrong = ("faster", "same") if row.planted else ("faster", "slower")
        cells = [
            *row.name.split(", "),
            f"{row.seconds:g} s, {statistics.median(trial['sampled'] for trial in trials):.1f} s",
            rate(sum(trial["verdict"] in wrong for trial in trials), total),
            rate(sum(trial["verdict"] == "slower" for trial in trials), total) if row.planted else "",
            rate(sum(t["low"] <= truth <= t["high"] for t in trials), total) if "low" in trials[0] else "",
            f"{math.sqrt(statistics.fmean(math.log(trial['ratio'] / truth) ** 2 for trial in trials)):.1%}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main(pattern=""):
    with CLEANUP:
        for row in (row for row in ROWS if pattern in row.name):
            for seed in range(sum(trial["row"] == row.name for trial in recorded()), row.trials):
                print(f"{row.name}: trial {seed + 1} of {row.trials}", file=sys.stderr)
                run_trial(row, seed)
    print(table())


if __name__ == "__main__":
    main(*sys.argv[1:])
