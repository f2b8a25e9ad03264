import numpy
import pytest

from infermeter.core.planning.plan import make_plan
from infermeter.core.running.largest_batch import LARGEST_BATCH, search
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Error
from infermeter.errors import UsageError


def baselines(**options):
    return [group.cases[0] for group in make_plan("f.py:m", options, []).groups]


def test_an_array_sweeps():
    assert [case.batch for case in baselines(batch=numpy.array([1, 2]))] == [1, 2]


def test_a_list_of_models_makes_candidates_unless_it_is_a_path(tmp_path):
    (tmp_path / "a,b").mkdir()
    (group,) = make_plan("m", {}, ["model=x,y", f"model={tmp_path}/a,b"]).groups
    assert [case.model for case in group.cases] == ["m", "x", "y", f"{tmp_path}/a,b"]


def test_json_in_a_change_keeps_its_quotes():
    (group,) = make_plan("f.py:m", {}, ["""set=a=["x y", "z"] set=b={"k":1} set=c='p q' set=d=[\\"e\\"]"""]).groups
    assert group.cases[1].params == {"a": ["x y", "z"], "b": {"k": 1}, "c": "p q", "d": ["e"]}


def test_lists_cross():
    found = baselines(batch="1,8", seq=[16, 128], dtype="bf16")
    assert [(c.batch, c.seq, c.dtype) for c in found] == [(b, s, "bfloat16") for b in (1, 8) for s in (16, 128)]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2.5,true,word", [1, 2.5, True, "word"]),
        ("False,None", [False, None]),
        ("[1,2],[3]", [[1, 2], [3]]),
        ('{"a":1,"b":"}"},2', [{"a": 1, "b": "}"}, 2]),
        ('"a,b",c', ["a,b", "c"]),
        ("'a,b'", ["a,b"]),
        ("it's,isn't", ["it's", "isn't"]),
        ("(1,2)", ["(1,2)"]),
        ("NaN,1e999", ["NaN", "1e999"]),
        ("a=b", ["a=b"]),
        ("__import__('os')", ["__import__('os')"]),
    ],
)
def test_set_values(text, values):
    assert [case.params["x"] for case in baselines(set=[f"x={text}"])] == values


def test_in_python_a_list_sweeps_and_a_tuple_is_one_value():
    assert [case.params for case in baselines(set={"a": [1, 2], "b": (3, 4)})] == [
        {"a": a, "b": [3, 4]} for a in (1, 2)
    ]


def test_env_never_sweeps():
    assert [case.env for case in baselines(env=["CUDA_VISIBLE_DEVICES=0,1"])] == [{"CUDA_VISIBLE_DEVICES": "0,1"}]


def test_each_vs_is_one_candidate_with_any_number_of_changes():
    changes = ["set=block=64 'env=A=b c' train-mode", "model=f.py:other", {"dtype": "float16"}]
    (group,) = make_plan("f.py:m", {"set": ["block=32", "keep=1"]}, changes).groups
    params = {"block": 32, "keep": 1}
    assert group.cases == (
        Case("f.py:m", params=params),
        Case("f.py:m", params={**params, "block": 64}, env={"A": "b c"}, train_mode=True),
        Case("f.py:other", params=params),
        Case("f.py:m", params=params, dtype="float16"),
    )


def test_a_runtimes_option_reaches_only_that_runtime():
    (group,) = make_plan("m", {"optimization": "basic"}, ["runtime=onnxruntime"]).groups
    assert [case.optimization for case in group.cases] == [None, "basic"]
    swept = baselines(runtime="torch,onnxruntime", optimization="basic,all")
    assert [(c.runtime, c.optimization) for c in swept] == [
        ("torch", None),
        *(("onnxruntime", o) for o in ("basic", "all")),
    ]


def test_settings_take_units():
    plan = make_plan("m", {"time": "500ms", "timeout": "2m", "margin": "0.5%", "confidence": 0.99, "watts": "65"}, [])
    assert (plan.sampling_settings.time, plan.sampling_settings.timeout, plan.sampling_settings.energy) == (
        0.5,
        120,
        True,
    )
    assert (plan.rules.margin, plan.rules.confidence) == (0.005, 0.99)


@pytest.mark.parametrize(
    ("options", "vs", "said"),
    [
        ({"bacth": 1}, [], "Did you mean batch"),
        ({"batch": "0"}, [], "whole number"),
        ({"batch": "1,,2"}, [], "whole number"),
        ({"batch": True}, [], "whole number"),
        ({"batch": []}, [], "empty"),
        ({"dtype": "flaot32"}, [], "Did you mean float32"),
        ({"runtime": "onnxrutime"}, [], "Did you mean onnxruntime"),
        ({"device": "gpu"}, [], "cuda"),
        ({"time": "soon"}, [], "such as"),
        ({"time": "nan"}, [], "such as"),
        ({"margin": "2"}, [], "2%"),
        ({"confidence": "100%"}, [], "95%"),
        ({"set": ["x"]}, [], "NAME=VALUE"),
        ({"set": ["x=1", "x=2"]}, [], "twice"),
        ({"set": {"x": object()}}, [], "JSON"),
        ({"fail_if_slower": "3%"}, [], "--vs"),
        ({"quantize": "static-int8"}, [], "onnxruntime"),
        ({"runtime": "onnxruntime"}, ["runtime=jax provider=cpu"], "option of onnxruntime"),
        ({}, ["dtpye=float16"], "Did you mean dtype"),
        ({}, ["time=1s"], "cannot change"),
        ({}, ["dtype"], "needs a value"),
        ({}, ["env='A"], "quotes"),
        ({}, [""], "empty"),
        ({"batch": range(1, 1000), "seq": range(1, 1000)}, [], "100,000"),
    ],
)
def test_bad_options_are_refused_with_a_remedy(options, vs, said):
    with pytest.raises(UsageError, match=said):
        make_plan("m", options, vs)


@pytest.mark.parametrize("most", [0, 1, 2, 21, 64, 5000, 10**9])
def test_the_search_finds_the_largest_batch(most):
    limit = search(lambda batch: Error("out_of_memory", "") if batch > most else None)
    assert min(most, LARGEST_BATCH) * 63 / 64 <= limit.batch <= most
    assert most > 64 or limit.batch == most
