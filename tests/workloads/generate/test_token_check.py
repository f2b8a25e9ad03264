import numpy
import pytest

from infermeter.core.analysis.outputs import AllowedDifference
from infermeter.core.exchange.tensors import write_tensors
from infermeter.core.spec.trace import Trace
from infermeter.workloads.generate.token_check import check_tokens

STEPS = [[9.0, 5.0, 1.0], [2.0, 8.0, 7.999], [7.0, 1.0, 3.0]]


def of_decoder(steps):
    logits = numpy.float32(steps)[:, None]
    order = numpy.argsort(-logits)
    return {"logits": logits[0], "tokens": order, "scores": numpy.take_along_axis(logits, order, 2)}


def of_engine(tokens):
    return {"tokens": numpy.int64(tokens)[:, None, None]}


def compared(folder, baseline, candidate, arithmetic="float32"):
    sides = []
    for name, evidence in (("baseline", baseline), ("candidate", candidate)):
        write_tensors(folder / name, evidence)
        sides.append(Trace(outputs={"late": folder / name}))
    return check_tokens(*sides, AllowedDifference(frozenset([arithmetic])))


def checked(folder, steps):
    return compared(folder, of_decoder(STEPS), of_decoder(steps))


def test_the_same_tokens_match(tmp_path):
    outputs, check = checked(tmp_path, STEPS)
    assert (outputs, check.parted_at) == ("match", None)


def test_what_follows_a_near_tie_is_not_held_against_a_side(tmp_path):
    outputs, check = checked(tmp_path, [STEPS[0], [2.0, 7.999, 8.0], [0.0, 50.0, 0.0]])
    assert (outputs, check.parted_at, check.logit_margin) == ("match", 1, pytest.approx(0.001, rel=0.01))
    assert "token 2 of sequence 1" in check.message


def test_another_token_with_the_same_scores_is_no_tie(tmp_path):
    outputs, check = checked(tmp_path, [*STEPS[:2], [3.0, 1.0, 7.0]])
    assert (outputs, check.parted_at, check.logit_margin) == ("differ", 2, 4.0)


@pytest.mark.parametrize("first", [[9.0, 5.0, 2.0], [numpy.nan] * 3])
def test_wrong_logits_differ_whatever_the_tokens(tmp_path, first):
    assert checked(tmp_path, [first, *STEPS[1:]])[0] == "differ"


@pytest.mark.parametrize(
    ("tokens", "outputs", "parted_at"),
    [([0, 1, 0], "match", None), ([0, 2, 0], "unchecked", 1), ([0, 1, 2], "differ", 2), ([0, 1, 99], "differ", 2)],
)
def test_an_engines_tokens_are_judged_by_the_other_sides_logits(tmp_path, tokens, outputs, parted_at):
    for sides in ((of_decoder(STEPS), of_engine(tokens)), (of_engine(tokens), of_decoder(STEPS))):
        verdict, check = compared(tmp_path, *sides)
        assert (verdict, check.parted_at) == (outputs, parted_at)


def test_a_token_beyond_the_kept_logits_may_tie_if_all_of_those_do(tmp_path):
    assert compared(tmp_path, of_decoder([[5.0, 5.0, 5.0]]), of_engine([99]))[0] == "unchecked"


def test_two_engines_match_only_on_equal_tokens(tmp_path):
    assert compared(tmp_path, of_engine([4, 5]), of_engine([4, 5]))[0] == "match"
    outputs, check = compared(tmp_path, of_engine([4, 5]), of_engine([4, 6]))
    assert (outputs, check.parted_at) == ("unchecked", 1)
    assert "may be a near tie or a fault" in check.message


def test_equal_tokens_do_not_prove_a_quantised_engine_or_excuse_broken_logits(tmp_path):
    assert compared(tmp_path, of_decoder(STEPS), of_engine([0, 1, 0]), "int8")[0] == "unchecked"
    broken = of_decoder([[numpy.nan] * 3])
    assert compared(tmp_path, broken, of_engine([0]))[0] == "unchecked"
    assert compared(tmp_path, of_engine([0]), broken)[0] == "differ"
