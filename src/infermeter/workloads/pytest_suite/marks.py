"""How a test suite's benchmarks are marked that were not compared, or whose calls stopped doing the work."""

#: The findings of a test that was not compared, and so is undecided.
UNCOMPARED_CODES = ("not_compared", "missing_in_base", "missing_in_new")

#: A first call must be this many times as slow as the later ones, before those are suspected of doing nothing.
STOPPED_WORK_SPEEDUP = 10.0
#: How the error of such a benchmark begins.
USES_UP_STATE = "The call uses up its state"
STOPPED_WORK_REMEDY = (
    "Make the state anew for each call, with benchmark.pedantic(..., setup=...). "
    "If the first call only warms up, make it before calling the fixture."
)
