"""Run by path, in a process of its own: `trial.py FOLDER CALLS RESULTS` puts a saved folder through its calls."""

import importlib
import os
import pickle
import sys
import time
from typing import Any


def _seconds(predict: Any, inputs: list[Any]) -> float:
    """For one input. The first pass is warm-up."""
    spans: list[float] = []
    while len(spans) < 2 or sum(spans[1:]) < 1.0:
        start = time.perf_counter()
        predict(inputs)
        spans.append(time.perf_counter() - start)
    return sum(spans[1:]) / len(spans[1:]) / len(inputs)


def main() -> None:
    folder, calls, results = sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder, *(entry for entry in sys.path if os.path.realpath(entry) != here)]
    sys.modules["infermeter"] = None  # type: ignore[assignment]  # importing it now fails
    script = vars(importlib.import_module("predict"))
    predict = script["load"]()
    with open(calls, "rb") as file:
        batches, timed = pickle.load(file)
    seconds = _seconds(predict, timed) if timed else None
    if "START" in script:  # each token takes a pass through the whole model
        script["MOST_DECODED"] = len(script["START"]) + 2
    if len(predict(batches[0])) != len(batches[0]):
        sys.exit("no row for each input")

    def one_pass(run: Any, arrays: dict[str, Any]) -> Any:
        """What is measured is the model's own outputs, before any pooling or decoding."""
        rows = len(next(iter(arrays.values()))) if "START" in script else 0
        return run({**arrays, "decoder_input_ids": script["np"].tile(script["START"], (rows, 1))} if rows else arrays)

    script["answer"] = one_pass
    with open(results, "wb") as target:
        pickle.dump(([predict(inputs) for inputs in batches], seconds), target)


if __name__ == "__main__":
    main()
