"""The tolerance, the places of errors and the sizes, against figures that are worked out by hand."""

import numpy
import pytest

from infermeter.core.spec.case import Case
from infermeter.workloads.check.messages import Outline
from infermeter.workloads.check.sizes import resized, resizings_to_try, sizes_of
from infermeter.workloads.check.worker.arrays import HostArray
from infermeter.workloads.check.worker.regions import where_wrong
from infermeter.workloads.check.worker.tolerance import derive_expected

GENERATOR = numpy.random.default_rng(0)
LEFT, RIGHT = (GENERATOR.standard_normal(shape, "float32") for shape in ((32, 4096), (4096, 32)))


def expected_product():
    exact = LEFT.astype(float) @ RIGHT.astype(float)
    return derive_expected("", HostArray(LEFT @ RIGHT, "float32"), exact, [], "float32", None)


def test_a_product_summed_one_term_at_a_time_passes():
    total = numpy.zeros((32, 32), "float32")
    for k in range(4096):
        total += LEFT[:, k, None] * RIGHT[k]
    expected = expected_product()
    assert expected.allows(expected.error_of(total))


def test_a_product_of_float16_inputs_is_less_precise_by_what_their_rounding_costs():
    rounded = LEFT.astype("float16").astype("float32") @ RIGHT.astype("float16").astype("float32")
    expected = expected_product()
    error = expected.error_of(rounded)
    # Each factor is off by about 0.21 of 2^-10 as a root mean square, and there are two.
    assert expected.relative(error) == pytest.approx(0.21 * 2**-10 * 2**0.5, rel=0.1)
    assert not expected.allows(error) and expected.precision_explaining(error) == "float16"


def test_one_element_that_is_a_little_off_is_a_mistake_and_no_precision():
    values = LEFT @ RIGHT
    big = numpy.tile(values, (16, 16))
    expected = derive_expected("", HostArray(big.copy(), "float32"), big.astype(float), [], "float32", None)
    big[3, 4] += 0.1
    error = expected.error_of(big)
    assert not expected.allows(error) and not expected.precision_explaining(error)


@pytest.mark.parametrize(
    ("shape", "index", "words"),
    [
        ((8, 1000), numpy.s_[:, 960:], "in the last 40 columns"),
        ((8, 100), numpy.s_[:2], "in the first 2 rows"),
        ((8, 100), numpy.s_[7, 96:], "in the last row, the last 4 columns"),
        ((8, 100), numpy.s_[:, 31::16], "in one column in 16, from 31"),
        ((4, 8, 8), numpy.s_[1:3], "in positions 1 to 2 of axis 0"),
        ((100,), numpy.s_[50], "at [50]"),
        ((8, 8), numpy.s_[:], "everywhere"),
    ],
)
def test_where_an_output_is_wrong(shape, index, words):
    is_wrong = numpy.zeros(shape, bool)
    is_wrong[index] = True
    assert where_wrong(is_wrong) == words


def test_sizes_fit_no_tile_and_leave_a_kernels_width_alone():
    outline = Outline({"batch": 16, "shape": [1024], "kernel": 3}, ["kernel"], "", False, False)
    case = Case("p.py:Model")
    first_choices = [choices[0] for choices in resizings_to_try(sizes_of(case, outline), 1)]
    assert [resized(case, outline, choice).params for choice in first_choices] == [
        {"batch": 15},
        {"shape": [1023]},
        {"shape": [19]},
        {"batch": 19, "shape": [1027]},
    ]


def test_axes_of_one_length_change_together_and_a_dtype_does_not():
    outline = Outline({}, [], "", False, False)
    case = Case("p.py:f", input="a1=8x64:float64+64x16")
    choice = resizings_to_try(sizes_of(case, outline), 1)[1][0]
    assert resized(case, outline, choice).input == "a1=8x63:float64+63x16"
