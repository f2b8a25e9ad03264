import numpy
import pytest
import torch

from infermeter.core.analysis.outputs import AllowedDifference, compare_outputs
from infermeter.core.worker.outputs import inspect_output

VALUES = torch.randn(600, 500, generator=torch.Generator().manual_seed(0))


def spoilt(value):
    changed = VALUES.clone()
    changed[-1, -1] += value
    return changed


def masked(values, *masks):
    changed = values.clone()
    changed[:, : len(masks)] = torch.tensor(masks, dtype=values.dtype)
    return changed


@pytest.fixture
def check(tmp_path):
    def run(first, second, arithmetic=(), **more):
        for name, value in (("a", first), ("b", second)):
            assert "outputs_unread" not in inspect_output(value, str(tmp_path / name))
        return compare_outputs(tmp_path / "a", tmp_path / "b", AllowedDifference(frozenset(arithmetic), **more))

    return run


SAME = {
    "rounding": (VALUES, VALUES + 1e-6),
    "bfloat16": (VALUES, VALUES.bfloat16()),
    "another library": ({"logits": VALUES}, [VALUES.numpy()]),
    "another order": ({"a": VALUES, "b": -VALUES}, {"b": -VALUES, "a": VALUES}),
    "strides": (VALUES.T, VALUES.T.contiguous()),
    "the same NaN": (spoilt(numpy.nan), spoilt(numpy.nan) + 1e-7),
    "order of summing": (0.1 + 0.2 + 0.3, 0.3 + 0.2 + 0.1),
    "a scalar of NumPy's": (4950, numpy.int32(4950)),
    "a list for an array": ([1.0, 2.0], numpy.array([1, 2], "float32")),
    "a long list for an array": ([float(n) for n in range(120)], numpy.arange(120.0)),
    "labels in another order": ({"cat": 0.9, "dog": 0.1, "by": "x"}, {"by": "x", "dog": 0.1, "cat": 0.9}),
    "a field of NumPy's": ({"a": 1.0, "b": 2.0}, {"a": 1.0, "b": numpy.float32(2)}),
    "rounding beside a mask": (masked(VALUES, -1e9), masked(VALUES, -1e9).bfloat16()),
    "the widest mask": (masked(VALUES.double(), -1.7e308), masked(VALUES.double() + 1e-12, -1.7e308)),
    "noise beside a peak": (numpy.array([2e4, 1e-4], "float32"), numpy.array([2e4, -2e-4], "float32")),
    "large values": (VALUES * 1e6, VALUES * 1e6 + 10),
    "an integer for a float": ([0, 1.5], [0.0, 1.5]),
    "integers for floats": ((0, 2), (0.0, 2.0)),
    "one of NumPy's in a list": ([1.0, 2.0], [1.0, numpy.float32(2)]),
    "noise in a list": ([20.0, 1e-9] * 40, [20.0, -1e-9] * 40),
    "empty": (torch.zeros(0, 3), torch.zeros(0, 3)),
    "text": (["a", {1, 2}, 10**5000], ["a", {2, 1}, 10**5000]),
}
DIFFERENT = {
    "a tenth of a percent": (VALUES, VALUES * 1.001),
    "one element": (VALUES, spoilt(0.1)),
    "a NaN": (VALUES, spoilt(numpy.nan)),
    "zeros": (VALUES, VALUES * 0),
    "from zeros": (VALUES * 0, VALUES),
    "tiny values": (VALUES * 1e-12, VALUES * 2e-12),
    "float64": (VALUES.double(), VALUES.double() * (1 + 1e-5)),
    "wrong in bfloat16": (VALUES, (VALUES * 1.2).bfloat16()),
    "shape": (VALUES, VALUES.T),
    "count": ([VALUES, VALUES], [VALUES]),
    "zeros beside a mask": (masked(VALUES, -3e38), masked(VALUES * 0, -3e38)),
    "signs beside two masks": (masked(VALUES, -1e9, -1e4), masked(-VALUES, -1e9, -1e4)),
    "a mask that is missing": (masked(VALUES, -1e9), VALUES),
    "swapped labels": ({"cat": 0.9, "dog": 0.1}, {"dog": 0.9, "cat": 0.1}),
    "another label": ({"cat": 0.9}, {"dog": 0.9}),
    "a small field beside a large one": ({"count": 5000.0, "loss": 0.3}, {"count": 5000.0, "loss": 0.31}),
    "a small item beside a large one": ((1e9, 1.0), (1e9, 2.0)),
    "a small item beside large ones": ([1e9, 1e9, 1.0], [1e9, 1e9, 2.0]),
    "small items beside a large one": ([1e9] + [1.0] * 50, [1e9] + [2.0] * 50),
    "an array and a number swapped": ((torch.tensor([3]), 0.5), (0.5, torch.tensor([3]))),
    "swapped fields": ([("cat", 0.9)], [(0.9, "cat")]),
    "swapped numbers": ((3, 0.9), (0.9, 3)),
    "nesting": ([[1, 2], [3]], [[1], [2, 3]]),
    "nothing": (VALUES, None),
    "an integer": (torch.arange(10**5), torch.arange(10**5).clamp(min=1)),
    "text": ("abc", "abd"),
}


@pytest.mark.parametrize("name", SAME)
def test_what_matches(check, name):
    assert check(*SAME[name])[0] == "match"


@pytest.mark.parametrize("name", DIFFERENT)
def test_what_differs(check, name):
    assert check(*DIFFERENT[name])[0] == "differ"


def test_the_error_is_reported_and_the_tolerance_follows_the_arithmetic(check):
    outputs, found = check(VALUES, VALUES * 1.02, ["float32", "bfloat16"])
    assert (outputs, found.tolerance) == ("match", 0.06)
    assert found.relative_error == pytest.approx(0.02, rel=1e-3)
    assert found.max_absolute_error == pytest.approx(0.02 * VALUES.abs().max().item(), rel=1e-3)


@pytest.mark.parametrize(
    "make", [lambda n: [5, n], lambda n: [0.5, n], lambda n: {"id": n}, lambda n: torch.tensor([5, n])]
)
def test_integers_stay_exact_whatever_the_tolerance(check, make):
    assert check(make(30000), make(30001), ["bfloat16"], tolerance=0.01)[0] == "differ"
    assert check([0.5, 30000], [0.501, 30000], tolerance=0.01)[0] == "match"


def test_an_export_is_compared_on_the_arrays_that_it_keeps(check):
    whole = {"logits": VALUES, "temperature": 1.0, "name": "x"}
    assert check(whole, [VALUES], is_exported=True)[0] == check([VALUES], whole, is_exported=True)[0] == "match"
    assert check(whole, [-VALUES], is_exported=True)[0] == check(whole, [VALUES])[0] == "differ"


QUANTIZED = {
    "identical": (VALUES, VALUES, "unchecked"),
    "a large error": (VALUES, VALUES * 1.3, "unchecked"),
    "another class": (torch.tensor([1]), torch.tensor([7]), "unchecked"),
    "another text": ((VALUES, "cat"), (VALUES, "dog"), "unchecked"),
    "two logits near zero": (torch.tensor([0.01, -0.01]), torch.tensor([-0.02, 0.02]), "unchecked"),
    "zeros": (torch.tensor([3.0, -3.0]), torch.zeros(2), "differ"),
    "noise": (VALUES, VALUES.flip(0), "differ"),
    "a NaN in a later output": ([VALUES, VALUES], [VALUES * 1.3, spoilt(numpy.nan)], "differ"),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_one_input_shows_only_that_a_quantised_side_is_broken(check, name):
    *sides, expected = QUANTIZED[name]
    outputs, found = check(*sides, ["int8"])
    assert outputs == expected
    assert ("--data" in found.message) == (expected == "unchecked")


def test_a_tolerance_fails_a_quantised_side_and_never_passes_one(check):
    assert [check(VALUES, VALUES * 1.1, ["int8"], tolerance=each)[0] for each in (0.05, 0.2)] == ["differ", "unchecked"]


def test_an_object_that_cannot_be_compared_is_never_a_match(check):
    assert check(object(), object())[0] == "unchecked"


@pytest.mark.parametrize(
    ("arithmetic", "noise", "mistake"), [("float32", 1e-6, 0.002), ("bfloat16", 0.001, 0.3), ("bfloat16", 0.0, 0.1)]
)
def test_one_element_that_is_far_more_wrong_than_the_rest_is_not_called_correct(check, arithmetic, noise, mistake):
    expected = spoilt(-VALUES[-1, -1])  # The last element is zero, so its error is relative to the typical one's 1.
    rounded = expected + noise * VALUES.flip(0)
    wrong = rounded.clone()
    wrong[-1, -1] += mistake
    assert check(expected, rounded, [arithmetic])[1].doubt is None
    outputs, evidence = check(expected, wrong, [arithmetic])
    assert outputs == "match" and "in 1 of 300,000 elements" in evidence.doubt
    advised = float(evidence.doubt.rpartition("--tolerance ")[2])
    assert check(expected, wrong, [arithmetic], tolerance=advised)[1].doubt is None


def test_the_zeros_of_a_sparse_output_do_not_make_its_rounding_look_isolated(check):
    noise = 0.0002 * VALUES.flip(0)
    outputs, evidence = check((VALUES - 3).relu(), (VALUES + noise - 3).relu(), ["float16"])
    assert (outputs, evidence.doubt) == ("match", None)
