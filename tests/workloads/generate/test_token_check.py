import numpy
import pytest

from infermeter.core.analysis.outputs import Allowed
from infermeter.core.exchange.tensors import write_tensors
from infermeter.core.spec.trace import Trace
from infermeter.workloads.generate.token_check import check_tokens

STEPS = [[9.0, 5.0, 1.0], [2.0, 8.0, 7.999], [7.0, 1.0, 3.0]]


def checked(folder, steps):
    sides = []
    for name, logits in (("ours", STEPS), ("theirs", steps)):
        logits = numpy.float32(logits)[:, None]
        order = numpy.argsort(-logits)
        write_tensors(
            folder / name, {"logits": logits[0], "tokens": order, "scores": numpy.take_along_axis(logits, order, 2)}
        )
        sides.append(Trace(outputs={"late": folder / name}))
    return check_tokens(*sides, Allowed(frozenset(["float32"])))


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
