"""Whether a worker runs a model as fast as a hand-written loop does, and as fast interleaved as alone.

    python benchmarks/fidelity.py [NAME...]

Whole runs differ by more than the 2% in question, so the two ways take turns in short blocks.
"""

import contextlib
import random
import signal
import statistics
import subprocess
import sys
import tempfile

from side_by_side import HERE, SUBJECTS, main, new_pool, ratio

from infermeter.core.measuring.schedule import Costs, make_schedule
from infermeter.core.measuring.side import Side
from infermeter.core.spec.case import Case
from infermeter.core.spec.settings import Rules, SamplingSettings

ROBERTA = Case("FacebookAI/roberta-base", task="text-classification", seq=16, random_weights=True)
CASES = {
    "roberta": ROBERTA,
    **{r: Case(f"{SUBJECTS}:feed_forward", r) for r in ("torch", "torch-compile", "onnxruntime", "openvino")},
    "openvino, inputs passed on each call": Case(f"{SUBJECTS}:feed_forward", "openvino"),
    **{r: Case(f"{SUBJECTS}:feed_forward_in_jax", r) for r in ("jax", "iree")},
}
PROCESSES = 5


@contextlib.contextmanager
def warm_side(case, pool):
    side = Side(0, case, pool, SamplingSettings(warmup=5), Rules(), compared=False)
    with contextlib.closing(side):
        side.open(0)
        side.worker.pause()
        yield side


def turn(side, seconds, after):
    """One block, as the loop takes it."""
    side.worker.resume()
    side.sample(0, None, seconds, after)
    side.worker.pause()
    return side.trace.blocks[-1].values


@contextlib.contextmanager
def hand_written(name, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "by_hand.py", name, folder], **pipes) as process:

        def block(seconds):
            process.send_signal(signal.SIGCONT)
            print(seconds, file=process.stdin, flush=True)
            median = float(process.stdout.readline())
            process.send_signal(signal.SIGSTOP)
            return median

        try:
            block(0.3)
            yield block
        finally:
            process.kill()


def paired(first, second, seconds, block):
    """The median ratio over pairs of blocks in random order."""
    ratios = []
    for _ in range(round(seconds / block / 2)):
        found = {way: way() for way in random.sample((first, second), 2)}
        ratios.append(found[first] / found[second])
    return statistics.median(ratios)


def against_hand(name, pool, folder):
    block = 0.15 if name == "roberta" else 0.03
    with hand_written(name, folder) as theirs, warm_side(CASES[name], pool) as side:
        return paired(lambda: statistics.median(turn(side, block, side)), lambda: theirs(block), 3, block)


def runtimes():
    for name in CASES:
        with contextlib.ExitStack() as stack:
            pool, folder = new_pool(stack), stack.enter_context(tempfile.TemporaryDirectory())
            yield f"{name}: ours over hand-written", ratio(against_hand(name, pool, folder) for _ in range(PROCESSES))


def against_alone(case, other, pool):
    with warm_side(case, pool) as side, warm_side(other, pool) as rival:
        block = make_schedule(
            SamplingSettings(),
            Costs(max(side.call, rival.call), 0),
            interleaved=True,
            isolated=True,
            sampling_defaults=side.sampling_defaults,
        ).seconds

        def interleaved():
            turn(rival, block, side)
            return statistics.median(turn(side, block, rival))

        def alone():
            values = turn(side, 3 * block, None)
            return statistics.median(values[len(values) // 2 :])

        return paired(interleaved, alone, 4, 2.5 * block)


def interleaving():
    pairs = {
        "torch beside its twin": (CASES["torch"], CASES["torch"]),
        "torch beside ONNX Runtime": (CASES["torch"], CASES["onnxruntime"]),
        "ONNX Runtime beside torch": (CASES["onnxruntime"], CASES["torch"]),
    }
    for name, (case, other) in pairs.items():
        with contextlib.ExitStack() as stack:
            pool = new_pool(stack)
            yield f"Interleaved over alone: {name}", ratio(against_alone(case, other, pool) for _ in range(PROCESSES))


if __name__ == "__main__":
    main([runtimes, interleaving])
