"""How often verdicts on speed are right, as whole commands, and how long they take.

python benchmarks/verdicts.py [BENCHMARK...]
"""

import statistics
import tempfile
from pathlib import Path

import subjects
from neighbour import quiet_and_bursty
from scipy import stats
from side_by_side import SUBJECTS, git, main, run, share, trials

PRODUCTS = (f"{SUBJECTS}:products", "--threads", 1)
#: Each side of a comparison of identical code is timed for this long.
SECONDS = 0.5
#: With this many products of this size, a call takes over 100 ms, so that the sides take turns within it.
LONG_CALL = ("--set", "rows=512", "--set", "width=1024", "--set", "count=12")
BERT = (
    "google-bert/bert-base-uncased",
    "--task",
    "text-classification",
    "--random-weights",
    "--batch",
    8,
    "--seq",
    128,
)


def compare(seed, *words, metric="latency"):
    """Run a command in a new repository that holds `subjects.py`, and return its comparison with its wall time."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "subjects.py").write_text(SUBJECTS.read_text())
        for git_words in (["init", "-q"], ["add", "subjects.py"], ["commit", "-qm", "A change"]):
            git(folder, *git_words)
        seconds, record = run(folder, *words, "--seed", seed)
    comparison = next(each for each in record["comparisons"] if each["metric"] == metric)
    return {**comparison, "seconds": seconds, "call": record["results"][0]["metrics"]["latency"]["value"]}


def median_reach(comparisons):
    """Return how far the median interval extends to either side of its ratio."""
    reaches = [(each["high"] / each["low"]) ** 0.5 - 1 if each["low"] else float("inf") for each in comparisons]
    return f"{statistics.median(reaches):.1%}"


def median_seconds(comparisons):
    return f"{statistics.median(each['seconds'] for each in comparisons):.1f} s"


def identical():
    """Compare code with itself."""
    kinds = {
        "Short calls": (30, (*PRODUCTS, "--vs", "set=copy=1")),
        "Long calls": (20, (*PRODUCTS, *LONG_CALL, "--vs", "env=COPY=1", "--iterations", 5)),
        "Python under `--git`": (30, ("subjects.py:arithmetic_with_scipy", "--git", "HEAD", "--vs", "git=.")),
    }
    for name, (count, words) in kinds.items():
        effort = () if "--iterations" in words else ("--time", SECONDS)
        comparisons = [compare(seed, *words, *effort) for seed in trials(count, seconds=70)]
        different = share([each["verdict"] in ("faster", "slower") for each in comparisons])
        calls = f"calls of {1000 * comparisons[0]['call']:.1f} ms, turns {comparisons[0].get('turns')}"
        yield name, f"called different {different} | reach {median_reach(comparisons)} | {calls}"


def torch_timers():
    """Time one callable twice with `torch.utils.benchmark`. It gives no verdict, so its samples get a rank test."""
    from threadpoolctl import threadpool_limits
    from torch.utils.benchmark import Timer

    timer = Timer("call()", globals={"call": subjects.products()})
    different = []
    with threadpool_limits(1):
        for _ in trials(20):
            first, second = (timer.blocked_autorange(min_run_time=SECONDS).times for _ in range(2))
            different.append(stats.mannwhitneyu(first, second).pvalue < 0.05)
    yield "`torch.utils.benchmark`", f"called different {share(different)}"


def planted():
    """Look for 4% more work, and gate a stall that comes once in 50 calls. Both have the default effort."""
    comparisons = [compare(seed, *PRODUCTS, "--set", "count=50", "--vs", "set=count=52") for seed in trials(10)]
    found = share([each["verdict"] == "slower" for each in comparisons])
    wrong = share([each["verdict"] in ("faster", "same") for each in comparisons])
    yield "4% more work", f"found {found} | wrong {wrong} | {median_seconds(comparisons)}"

    words = (f"{SUBJECTS}:stalling", "--vs", "set=every=50", "--fail-if-slower", "3%")
    comparisons = [compare(seed, *words, metric="mean_latency") for seed in trials(5)]
    tripped = share([each["gate"]["state"] == "tripped" for each in comparisons])
    yield "A stall in 50 calls, under a 3% gate", f"tripped {tripped} | {median_seconds(comparisons)}"


def one_layer_fewer():
    """Compare bert-base at 8x128 with 11 of its 12 layers, to within 5%."""
    words = (*BERT, "--vs", "model-arg=num_hidden_layers=11", "--uncertainty", "5%")
    comparisons = [compare(seed, *words) for seed in trials(3)]
    faster = share([each["verdict"] == "faster" for each in comparisons])
    calls = ", ".join(f"{each['seconds'] / each['call']:.0f}" for each in comparisons)
    yield (
        "11 layers of 12",
        f"faster {faster} | reach {median_reach(comparisons)} | {median_seconds(comparisons)} | in calls: {calls}",
    )


if __name__ == "__main__":
    main([*quiet_and_bursty(identical), *quiet_and_bursty(torch_timers), *quiet_and_bursty(planted), one_layer_fewer])
