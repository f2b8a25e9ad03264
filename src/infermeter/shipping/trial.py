"""Puts a saved folder through its trials, in a process of its own: `trial.py FOLDER REQUEST RESULTS`."""

import importlib
import os
import pickle
import sys
import time
from typing import Any

_MIN_TIMED_SECONDS = 1.0


def _seconds_for_an_input(predict: Any, inputs: list[Any]) -> float:
    """Return the mean time that `predict` takes for one of these inputs. The first pass is warm-up."""
    predict(inputs)
    durations: list[float] = []
    while sum(durations) < _MIN_TIMED_SECONDS:
        start = time.perf_counter()
        predict(inputs)
        durations.append(time.perf_counter() - start)
    return sum(durations) / len(durations) / len(inputs)


def main() -> None:
    """Load the folder's script without infermeter, and write what it gives to the file of results."""
    folder, request_file, results_file = sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder, *(entry for entry in sys.path if os.path.realpath(entry) != here)]
    sys.modules["infermeter"] = None  # type: ignore[assignment]  # Importing it now fails.
    predictor = importlib.import_module("predict").load_predictor()
    with open(request_file, "rb") as file:
        trials, timed, wants_outputs, max_new_tokens = pickle.load(file)
    seconds = _seconds_for_an_input(predictor.predict, timed) if timed else None
    generation = predictor.task.settings.generation
    if generation:
        generation["max_new_tokens"] = max_new_tokens
    answers = list(map(predictor.answers, trials))
    outputs = list(map(predictor.outputs, trials)) if wants_outputs else []
    if predictor.task.predicts_answers() and len(predictor.task.collect(answers[0])) != len(trials[0]):
        sys.exit("no row for each input")
    with open(results_file, "wb") as target:
        pickle.dump((answers, outputs, seconds), target)


if __name__ == "__main__":
    main()
