import pytest

from infermeter.core.analysis.roofline import Work, against_ceilings

CEILINGS = {"compute": 100.0, "bandwidth": [[1, 1000.0]], "overhead": 0.001}


@pytest.mark.parametrize(
    ("seconds", "share", "bound"), [(2, 0.5, "compute"), (20, 0.05, "slow kernel"), (0.1, None, None)]
)
def test_a_ceiling_that_is_far_exceeded_is_no_ceiling(seconds, share, bound):
    metrics, found = against_ceilings(Work(100, [(10, 10)]), seconds, CEILINGS)
    assert (metrics["ceiling_share"].value, found, metrics["flop_rate"].value) == (share, bound, 100 / seconds)
