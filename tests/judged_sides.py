"""A worker's steps on real inputs, run in the test's own process: preparing, judging and saving."""

import importlib.util
import json
from dataclasses import dataclass
from pathlib import Path

from infermeter import shipping
from infermeter.core.analysis.quality import Scores, quality_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Answer
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.settings import Rules
from infermeter.workloads.interface import Job, workload


def write_rows(rows, name="rows.jsonl"):
    """Write rows as JSON Lines, and return the file's name."""
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def job_of(model, **options):
    """Return the job of a model, which is a folder, an `.onnx` file or a Hub id."""
    case = Case(str(Path(model).absolute()) if Path(model).exists() else model, threads=1, seed=0, **options)
    staging = Path("staging").absolute()
    staging.mkdir(exist_ok=True)
    return Job(registry.source_of(case).name, case, 1, "cache", str(staging), 60, None, False, lambda phase: None)


def prepare(model, **options):
    """Return a model as a worker has it before its first call."""
    job = job_of(model, **options)
    own = workload(job.case.workload)
    return own.prepare(job, own.convert(job, Path(job.staging, f"inputs-{Path(model).name}")), False)


def judged_answers(model, data, **options):
    """Return the answers that the quality pass scores, in the order of the data's rows."""
    side = prepare(model, data=data, **options)
    judge = side.judge()
    store = judge._store
    places = [store.row(row).example.place for row in store.index.first_rows]
    in_order = sorted(range(len(places)), key=lambda number: (len(places[number]), places[number]))
    return [judge.answer(number) for number in in_order]


def saved_script(model, folder="out", **options):
    """Save a model, and return its `predict.py` as a module. Saving has run that in a process without infermeter."""
    Path(folder).mkdir()
    shipping.save(job_of(model, **options), Path(folder).absolute(), "", False)
    spec = importlib.util.spec_from_file_location("predict", Path(folder, "predict.py"))
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


@dataclass
class Judged:
    """The baseline's setup, and the verdict on the candidate."""

    setup: object
    quality: object
    findings: list

    def levels(self, name):
        """Return the baseline's score and the candidate's in one measure."""
        return [self.quality.details[name][side] for side in ("baseline", "candidate")]


def judge(data, models="ab", rules=None, **options):
    """Judge the second of two models against the first, on all of the data."""
    baseline, candidate = (prepare(model, data=data, **options) for model in models)
    count = baseline.setup.facts[DATA]["inputs"]
    assert baseline.judge()(Answer(0, count, "answers", True)).is_steady
    answered = candidate.judge()(Answer(0, count, "answers", False, "pairs", ends_at_look=True))
    scores = Scores(has_set_metric=answered.has_set_metric, set_scores=answered.set_scores)
    scores.own_name = options.get("metric", "").rpartition(":")[2]
    scores.add(answered.scored)
    return Judged(baseline.setup, *quality_of(scores, rules or Rules()))
