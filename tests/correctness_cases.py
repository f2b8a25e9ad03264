"""Planted mistakes and honest changes, as commands. The tests and `benchmarks/correctness.py` both run them."""

import runpy
import shutil
from pathlib import Path

import numpy

_CANDIDATES = Path(__file__).with_name("faults") / "candidates.py"
write_reviews = runpy.run_path(str(_CANDIDATES))["write_reviews"]
_BERT = "run sentence-transformers/all-MiniLM-L6-v2 --seq 16"


def write_files():
    """Put `c.py` and the data files that the commands name into the current folder."""
    shutil.copy(_CANDIDATES, "c.py")
    write_reviews("balanced.csv", 2000)
    write_reviews("booleans.csv", 2000, 0.02, bool)
    write_reviews("some_long.csv", 2000, long_every=500)
    write_reviews("rare_class.csv", 3000, 0.004)
    numpy.savez("rows.npz", x=numpy.random.default_rng(1).normal(size=(20, 64, 96)).astype("float32"))


def _forms(factory, forms, more=""):
    return {f"{factory} {form}": f"run c.py:{factory} {more} --vs set=form={form}" for form in forms.split()}


def _exports(task, data, forms, more=""):
    """Return commands on the models and the data of `task_models.write_task_models`."""
    command = f"run {task}/right --data {data} {more} --same-model --vs model={task}/"
    return {f"{task} {form} on {data}": command + form for form in forms.split()}


#: Each of these is provably wrong, so its verdict is `no`.
MISTAKES = {
    **_forms("matrix", "cached_by_shape cached_by_address stale cached_after_100_calls stale_1_in_50 zeros_1_in_50"),
    **_forms("matrix", "random_1_in_50 one_element_1_in_50 nan_once raises_once drifts drops_last_term transposed"),
    **_forms("matrix", "other_scale other_axis other_shape ignores_input only_the_example returns_nothing"),
    **_forms("matrix", "exits_once"),
    **_forms("slow_matrix", "zeros_1_in_50"),
    **_forms("parts", "other_key other_place other_mask"),
    **_forms("three_arguments", "stale_ids stale_text"),
    **_forms("top_class", "cached_by_shape"),
    **_forms("tokens", "cached_by_shape"),
    **_forms("words", "cached"),
    **_forms("fibonacci", "constant"),
    **_forms("noisy", "nan_1_in_50 negated"),
    **_forms("classifier", "raises_on_long nan_on_long infinite_on_long", "--data some_long.csv"),
    **_forms("classifier", "exits_on_long nothing_on_long", "--data some_long.csv"),
    **_forms("two_heads", "second_wrong", "--data balanced.csv"),
    **_forms("label_and_score", "always_0", "--data booleans.csv --max-drop 1%"),
    **_forms("classifier", "tenth", "--data balanced.csv"),
    "classifier always_0, with booleans": "run c.py:classifier --data booleans.csv --vs set=form=always_0",
    "classifier always_0, with a rare class": "run c.py:classifier --data rare_class.csv --vs set=form=always_0",
    "classifier always_0, without labels": (
        "run c.py:classifier --data rare_class.csv --column label=none --min-agreement 98% --vs set=form=always_0"
    ),
    "one_score shift": "run c.py:one_score --data balanced.csv --max-drop 5% --vs set=form=shift",
    "one_score shift, as a logit": "run c.py:one_score --set as_logit=True --data balanced.csv --vs set=form=shift",
    **_forms("network", "cached_by_pointer no_norm relu dropout"),
    **_exports("tagger", "tagged.conll", "blind other_type split_names rare_type_lost"),
    **_exports("tagger", "untagged.txt", "blind other_names"),
    **_exports("reader", "squad.json", "ends_late other_word"),
    **_exports("ranker", "pairs.csv", "reversed constant"),
    **_exports("ranker", "unjudged_pairs.csv", "reversed"),
    **_exports("rater", "ratings.csv", "shifted noisy"),
    **_exports("topics", "topics.jsonl", "shifted"),
    **_exports("embedder", "untagged.txt", "other_pooling other_dense pools_in_graph other_prompt"),
}
#: These cannot be told from an honest change, so their verdict is `unknown`.
UNPROVABLE = {
    **_forms("matrix", "one_element_nudged"),
    "matrix one_element_nudged, on real inputs": "run c.py:matrix --data rows.npz --vs set=form=one_element_nudged",
    **_forms("noisy", "zeros_1_in_20"),
    **_forms("two_heads", "one_wrong", "--data balanced.csv"),
    "classifier one_miss, under a tolerance": (
        "run c.py:classifier --data balanced.csv --tolerance 0.01 --vs set=form=one_miss"
    ),
    **_forms("broken", "other"),
    **{
        f"{task} {form}, without data": (
            f"run {task}/right/model.onnx --dim length=99 --same-model --vs model={task}/{form}/model.onnx"
        )
        for task, form in (("embedder", "other_dense"), ("tagger", "other_names"))
    },
    **_forms("opaque", "zeros"),
}
#: Each of these is right, and can be shown to be, so its verdict is `yes`.
HONEST = {
    **_forms("matrix", "reversed_sum split_sum wider_inside in_place"),
    **_forms("total", "reversed any_order"),
    **_forms("python_total", "in_order"),
    **_forms("parts", "other_order"),
    **_forms("three_arguments", "other"),
    **_forms("two_heads", "other", "--data balanced.csv"),
    **_forms("top_class", "other"),
    **_forms("tokens", "other"),
    **_forms("structured", "relying"),
    **_forms("words", "remembers_each"),
    **_forms("fibonacci", "closed_form"),
    **_forms("noisy", "other"),
    **_forms("counter", "quicker"),
    **_forms("classifier", "other one_miss", "--data balanced.csv"),
    **_exports("tagger", "tagged.conll", "scaled", "--max-drop 3%"),
    **_exports("reader", "squad.json", "scaled", "--max-drop 3%"),
    **_exports("ranker", "unjudged_pairs.csv", "scaled", "--max-drop 3%"),
    **_exports("rater", "ratings.csv", "rounded"),
    **_exports("embedder", "untagged.txt", "rounded"),
    "network with 1 thread": "run c.py:network --threads 2 --vs threads=1",
    "network with dropout on both sides": "run c.py:network --set form=dropout --threads 2 --vs threads=1",
    "network in bfloat16": "run c.py:network --vs dtype=bfloat16",
}
#: The same, on other runtimes and a real model. They take longer.
HONEST_AND_SLOW = {
    **{f"network on {name}": f"run c.py:network --vs runtime={name}" for name in ("onnxruntime", "openvino", "jax")},
    "MiniLM with 1 thread": f"{_BERT} --threads 2 --vs threads=1",
    "MiniLM with eager attention": f"{_BERT} --vs attention=eager",
    "MiniLM with dropout on both sides": f"{_BERT} --train-mode --threads 2 --vs threads=1",
    "MiniLM on onnxruntime": f"{_BERT} --vs runtime=onnxruntime",
}
#: These are right, and cannot be shown to be, so their verdict is `unknown`.
HONEST_BUT_UNPROVABLE = {
    **_forms("noisy", "unseeded"),
    **_forms("residual", "by_inverse"),
    "network in int8": "run c.py:network --vs quantize=weight-int8",
}
