"""Verdicts on real work, as whole commands with default effort: how often they are right, and how long they take.

    python benchmarks/verdicts.py [PATTERN [TRIALS]]

Each trial is appended to benchmarks/results/verdicts.jsonl as it ends, and a second start goes on from there.
No trial is ever repeated or dropped. Delete the file to measure anew.
"""

import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from neighbour import bursty_neighbour
from side_by_side import HERE, INFERMETER, SUBJECTS, ratio, share

RESULTS = HERE / "results" / "verdicts.jsonl"
ROBERTA = "run FacebookAI/roberta-base --task text-classification --random-weights --batch 8 --seq 128"
SMOL = "generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt-tokens 64 --new-tokens 64"
SHORT, STALLS = f"run {SUBJECTS}:products --threads 1", f"run {SUBJECTS}:stalling --fail-if-slower 3%"
LONG = f"run {SUBJECTS}:products --set rows=512 --set width=1024"
IN_GIT = "run bench.py:products --threads 1 --git HEAD --vs git=."


@dataclass(frozen=True)
class Row:
    what: str
    command: str
    #: The true ratio, where it is known; and the verdict that is sought.
    truth: float | None
    verdict: str
    metric: str = "latency"
    #: For `--git`: the loop's length at the commit, and in the working tree.
    counts: tuple[int, int] | None = None
    bursty: bool = False

    @property
    def name(self):
        return f"{self.what} | {'bursty' if self.bursty else 'quiet'}"


QUIET = [
    Row("roberta-base, 11 layers of 12", f"{ROBERTA} --vs model-arg=num_hidden_layers=11", None, "faster"),
    Row("SmolLM2's decode step, identical", f"{SMOL} --vs new-tokens=64", 1, "same", "decode_step"),
    Row("A long call, identical", f"{LONG} --set count=40 --vs set=count=40", 1, "same"),
    Row("A long call, 10% more work", f"{LONG} --set count=40 --vs set=count=44", 1.1, "slower"),
    Row("1 ms, 4% more work", f"{SHORT} --set count=50 --vs set=count=52", 1.04, "slower"),
    Row("2 ms, 1% more work", f"{SHORT} --margin 0.5% --set count=100 --vs set=count=101", 1.01, "slower"),
    Row("3% gate, a stall in 10", f"{STALLS} --vs set=every=10", 1.3, "tripped", "mean_latency"),
    Row("3% gate, a stall in 50", f"{STALLS} --vs set=every=50", 1.3, "tripped", "mean_latency"),
    Row("3% gate, identical", f"{STALLS} --vs set=every=0", 1, "passed", "mean_latency"),
    Row("`--git`, identical", IN_GIT, 1, "same", counts=(50, 50)),
    Row("`--git`, 4% more work", IN_GIT, 1.04, "slower", counts=(50, 52)),
    Row("`--git`, 1% more work", f"{IN_GIT} --margin 0.5% --time 10s", 1.01, "slower", counts=(100, 101)),
]
ROWS = [*QUIET, *(replace(row, bursty=True) for row in QUIET if "1% more" not in row.what)]


def make_repository(folder, counts):
    def write(count):
        Path(folder, "bench.py").write_text(SUBJECTS.read_text().replace("count=25", f"count={count}"))

    write(counts[0])
    for words in ("init -q", "add bench.py", "-c user.name=bench -c user.email=bench@example.org commit -qm bench"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    write(counts[1])


def command(words, folder):
    start = time.perf_counter()
    done = subprocess.run([INFERMETER, *words, "--format", "json"], capture_output=True, text=True, cwd=folder)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start, json.loads(done.stdout)


def trial(row, seed):
    with tempfile.TemporaryDirectory() as folder, bursty_neighbour() if row.bursty else contextlib.nullcontext():
        if row.counts:
            make_repository(folder, row.counts)
        seconds, record = command([*row.command.split(), "--seed", str(seed)], folder)
    found, baseline = next(each for each in record["comparisons"] if each["metric"] == row.metric), record["results"][0]
    gates = {each["gate"]["state"] for each in record["comparisons"] if "gate" in each}
    return {
        **{key: found[key] for key in ("ratio", "low", "high", "verdict", "rounds")},
        **({"verdict": next(each for each in ("tripped", "undecided", "passed") if each in gates)} if gates else {}),
        "seconds": seconds,
        "call": baseline["metrics"]["latency"]["value"],
        "findings": sorted({each["code"] for result in record["results"] for each in result.get("findings", ())}),
        "turns": record["comparisons"][0].get("turns"),
    }


def recorded(row):
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return [each for each in map(json.loads, lines) if each["row"] == row.name]


def line(row, trials):
    wrong = {"same": ("faster", "slower"), "passed": ("tripped",), "tripped": ("passed",)}.get(row.verdict)
    wrong = wrong or {"faster", "slower", "same"} - {row.verdict}
    reaches = [(each["high"] / each["low"]) ** 0.5 - 1 if each["low"] else 1.0 for each in trials]
    seconds, calls = (
        statistics.median(each) for each in zip(*((t["seconds"], t["seconds"] / t["call"]) for t in trials))
    )
    cells = [
        row.name,
        f"{row.verdict}: {share([each['verdict'] == row.verdict for each in trials])}",
        share([each["verdict"] in wrong for each in trials]),
        share([(t["low"] or 0) <= row.truth <= (t["high"] or 9) for t in trials]) if row.truth else "",
        f"{statistics.median(reaches):.1%}, {max(reaches):.1%}",
        f"{seconds:.1f} s" + (f", {calls:.0f} calls" if calls < 200 else ""),
    ]
    return f"| {' | '.join(cells)} |"


def beside_alone():
    """Does taking turns change the latency? Whole runs drift, so both ways take turns on the same two workers."""
    from infermeter.core.measuring.loop import Loop
    from infermeter.core.planning.plan import make_plan
    from infermeter.core.processes.pool import open_pool
    from infermeter.core.spec.settings import Rules, SamplingSettings

    roberta = {"task": "text-classification", "random_weights": True, "batch": 8, "seq": 128}
    for name, plan in (
        ("roberta-base, 8x128, in slices", make_plan(ROBERTA.split()[1], roberta, ["batch=8"])),
        (
            "SmolLM2, by tokens",
            make_plan(SMOL.split()[1], {"prompt_tokens": 64, "new_tokens": 64}, ["batch=1"], "generate"),
        ),
    ):
        with open_pool(600) as pool:
            loop = Loop(plan.groups[0].cases, pool, SamplingSettings(iterations=5), Rules(), 0.05)
            loop._finish = lambda sides: None  # the workers stay
            ratios = []
            for _ in range(12):
                loop.take_round()
                for side in loop.sides:
                    with loop._turn(side):
                        side.sample(0, 1, None, None)
                pairs = [side.trace.blocks[-2:] for side in loop.sides]
                assert all(turns.turns and not alone.turns for turns, alone in pairs)
                ratios.append(statistics.geometric_mean(turns.values[0] / alone.values[0] for turns, alone in pairs))
            loop.close()
        print(f"| {name} | {ratio(ratios)} |", flush=True)


def main(pattern="", trials=20):
    rows = [row for row in ROWS if re.search(pattern, row.name)]
    RESULTS.parent.mkdir(exist_ok=True)
    for seed in range(int(trials)):  # row after row, so that each meets the machine's good and bad minutes
        for row in (row for row in rows if len(recorded(row)) == seed):
            found = json.dumps({"row": row.name, "seed": seed, **trial(row, seed)})
            with RESULTS.open("a") as file:
                print(found, file=file)
    print(
        "| Sides | Machine | Sought | Wrong | Holds the truth | Reach: median, most | Wall time |\n" + "|---" * 7 + "|"
    )
    print("\n".join(line(row, found) for row in rows if (found := recorded(row))))
    if pattern in ("", "alone"):
        beside_alone()


if __name__ == "__main__":
    main(*sys.argv[1:])
