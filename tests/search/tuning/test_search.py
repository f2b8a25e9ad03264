"""The search of `tune`, on simulated workers with a virtual clock.

Each model is a formula for the time of a call, so the winner that is expected follows by calculation. The search, the
measuring loop, the statistics and the verdicts on correctness are the real ones. The evidence on outputs is simulated.
"""

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from simulation import CALL, Machine, Virtual, experiment

import infermeter
from infermeter.core.analysis.correctness import with_correctness
from infermeter.core.running.execution import Execution
from infermeter.core.spec.candidates import Situation
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.record import Error, Metric, OutputCheck, Quality, Record, Result
from infermeter.errors import UsageError
from infermeter.search.tuning import budget, search, steps
from infermeter.search.tuning.situation import ModelInspection

QUIET = Machine(noise=0.005, per_process=0.002)
MAX_DROP = 0.01
MODEL_BYTES = 250e6
#: A layer takes this long in float, or else 4 ms. In int8 it takes a quarter of that.
LAYER_MILLISECONDS = {"wide": 40}
INPUTS = 1000


@dataclass(frozen=True)
class Truth:
    """How one configuration really behaves."""

    milliseconds: float
    #: What it does wrong: `differs` in its outputs, `crashes`, or `stalls` for 250 ms on every tenth call.
    fault: str = ""
    #: The accuracy that it loses on real inputs.
    drop: float = 0.0
    build_seconds: float = 0.0

    def time_factor(self, call_index):
        """Return the time of a call, in units of the simulation's own call."""
        is_stalled = self.fault == "stalls" and call_index % 10 == 9
        return (0.25 if is_stalled else self.milliseconds / 1000) / CALL


class SimulatedExecutor:
    """Carries out the tuner's plans on virtual workers. `model(case, stage)` gives the `Truth` of each side."""

    def __init__(self, model: Callable, world: Virtual, layer_errors: dict[str, float]):
        self.model = model
        self.world = world
        self.layer_errors = layer_errors
        self.plans = []
        self._ids = map(str, itertools.count())

    def changes_in(self, stage):
        """Return the candidates that were measured in the steps of this kind, in order."""
        return [change for plan in self.plans if plan.stage == stage for change in plan.groups[0].changes[1:]]

    def execute(self, plan, delivery, live, pool):
        self.plans.append(plan)
        (group,) = plan.groups
        record = self._layer_rows() if plan.stage == "layers" else self._measure(plan, group)
        return Execution("jsonl", None, delivery.output, record)

    def _layer_rows(self):
        rows = []
        for path, error in self.layer_errors.items():
            float_seconds = LAYER_MILLISECONDS.get(path, 4) / 1000
            sides = [
                {"latency": Metric(float_seconds, "s")},
                {"latency": Metric(float_seconds / 4, "s"), "own_error": Metric(error, "")},
            ]
            for side, metrics in enumerate(sides):
                rows.append(Result(next(self._ids), "layer", path, {"layer": path}, "ok", metrics, side=side))
        return Record(results=rows)

    def _measure(self, plan, group):
        truths = [self.model(case, plan.stage) for case in group.cases]
        self.world.now += sum(truth.build_seconds for truth in truths)
        self.world.factors = {f"side {side}": truth.time_factor for side, truth in enumerate(truths)}
        sampling = replace(plan.sampling_settings, warmup=1)
        timed = experiment(self.world, list(self.world.factors), sampling, plan.rules, plan.share(plan.rules))

        results = []
        for result, case, truth in zip(timed.results, group.cases, truths):
            error = Error("exception", "it broke", "first_call") if truth.fault == "crashes" else None
            setup = {DATA: {"inputs": INPUTS}} if case.data else result.setup
            result = replace(result, case=case.given(), error=error, setup=setup)
            results.append(replace(result, id=next(self._ids), group=plan.key(group)))
        side_by_id = {result.id: side for side, result in enumerate(timed.results)}
        comparisons = []
        for comparison in timed.comparisons:
            side = side_by_id[comparison.candidate]
            comparison = replace(comparison, baseline=results[0].id, candidate=results[side].id)
            if comparison.metric == "latency":
                is_judged = plan.judges_quality and bool(group.cases[side].data)
                comparison = with_evidence(comparison, truths[side], is_judged)
            comparisons.append(replace(comparison, correct_reason=None))
        return with_correctness(Record(results=results, comparisons=comparisons))


def with_evidence(comparison, truth, is_judged):
    """Return a comparison with what the checks of outputs and of quality would find."""
    quality = None
    if is_judged:
        verdict = "lost" if truth.drop > MAX_DROP else "kept"
        bounds = (truth.drop, truth.drop)
        quality = Quality("accuracy", INPUTS, 0.9, 0.9 - truth.drop, truth.drop, *bounds, None, verdict, limit=MAX_DROP)
    outputs = "differ" if truth.fault == "differs" else "match"
    check = OutputCheck(outputs, checked_on="3 synthetic inputs")
    return replace(comparison, outputs=outputs, output_check=check, quality=quality)


@pytest.fixture
def tune(folder, monkeypatch):
    """Return a function that tunes a simulated model, and gives the answer with the executor that was used."""
    Path("rows.txt").write_text("a row\n")

    def run(model, *, machine=QUIET, seed=0, cores=1, is_module=False, layer_errors=None, **options):
        world = Virtual(machine, seed)
        executor = SimulatedExecutor(model, world, layer_errors or {})

        def inspect_model(pool, case, goal):
            situation = Situation(goal, cores=cores, has_data=bool(case.data), is_module=is_module)
            return ModelInspection(situation, MODEL_BYTES, {"torch", "onnx", "onnxruntime"})

        monkeypatch.setattr(search, "inspect_model", inspect_model)
        monkeypatch.setattr(search, "open_pool", lambda *_: nullcontext())
        monkeypatch.setattr(steps, "execute", executor.execute)
        monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=world.clock))
        return infermeter.tune("f.py:linear", **options).tuning, executor

    return run


def variants(**truths):
    """Return the arguments of `tune` for a model that has these variants. The first is the baseline."""
    return {"model": lambda case, stage: truths[case.params["way"]], "set": {"way": list(truths)}}


def states(tuning):
    return {row.change.removeprefix("set=way="): row.state for row in tuning.candidates if row.change}


def test_the_fastest_correct_candidate_wins_with_its_true_ratio(tune):
    tuning, executor = tune(
        **variants(old=Truth(20), fair=Truth(10), best=Truth(5), cheat=Truth(1, "differs"), broken=Truth(1, "crashes"))
    )
    assert tuning.change == "set=way=best"
    assert tuning.low <= 5 / 20 <= tuning.high
    assert states(tuning) == {"cheat": "wrong", "best": "right", "fair": "right", "broken": "failed"}
    assert executor.changes_in("confirm") == ["set=way=best"]


@pytest.mark.parametrize(("milliseconds", "wins"), [(24, False), (20, False), (19.8, False), (18, True)])
def test_a_candidate_must_beat_the_baseline_by_more_than_the_margins(tune, milliseconds, wins):
    # The baseline is the simplest candidate, so it wins ties of up to 3%: anything over 20 / 1.03 = 19.4 ms.
    tuning, _ = tune(**variants(old=Truth(20), new=Truth(milliseconds)))
    assert tuning.change == ("set=way=new" if wins else "")


@pytest.mark.parametrize(("second_gain", "winner"), [(0.99, "set=a=1"), (0.9, "set=a=1 set=b=1")])
def test_the_simpler_candidate_wins_a_tie(tune, second_gain, winner):
    # `a` halves the time. `b` is worth a second change only if it gains over 3% more.
    def model(case, stage):
        return Truth(20 * 0.5 ** case.params["a"] * second_gain ** case.params["b"])

    tuning, executor = tune(model, set={"a": [0, 1], "b": [0, 1]})
    assert tuning.change == winner
    assert len(executor.changes_in("race")) == 1
    assert len(tuning.ties) == (1 if second_gain == 0.99 else 0)


@pytest.mark.parametrize("overhead", [0.1, 1, 4])
def test_the_number_of_threads_is_adjusted(tune, overhead):
    # 16 ms of work are divided among the threads, and each thread costs some. The best count is sqrt(16 / overhead).
    def milliseconds(threads):
        return 16 / threads + overhead * threads

    best = min((8, 4, 2), key=milliseconds)
    tuning, _ = tune(lambda case, stage: Truth(milliseconds(case.threads or 8)), cores=8)
    assert tuning.change == ("" if best == 8 else f"threads={best}")
    assert tuning.ratio == pytest.approx(milliseconds(best) / milliseconds(8), rel=0.01)


@pytest.mark.parametrize(("limit", "batch"), [(None, 32), ("p50=30ms", 8)])
def test_throughput_takes_the_best_batch_size_within_the_limit(tune, limit, batch):
    # A call takes 10 ms and 1 ms more for each input. So an input costs 11, 2.25 or 1.31 ms in batches of 1, 8 or 32,
    # whose calls take 11, 18 and 42 ms.
    def model(case, stage):
        return Truth(10 + (case.batch or 1))

    tuning, _ = tune(model, goal="throughput", limit=limit)
    assert tuning.change == f"batch={batch}"
    assert tuning.ratio == pytest.approx((10 + batch) / batch / 11, rel=0.01)


def test_a_leader_that_stalls_gives_way_to_the_next(tune):
    # Its typical call takes 2 ms, but its mean is (9 * 2 + 250) / 10 = 26.8 ms, which is over the baseline's 10 ms.
    tuning, executor = tune(**variants(old=Truth(10), steady=Truth(5), uneven=Truth(2, "stalls")), iterations=400)
    assert (tuning.change, states(tuning)["uneven"]) == ("set=way=steady", "stalls")
    assert executor.changes_in("confirm") == ["set=way=uneven", "set=way=steady"]


def test_a_lucky_screening_does_not_make_a_winner(tune):
    def model(case, stage):
        is_lucky = case.params["way"] == "lucky" and stage == "screen"
        return Truth(10 if is_lucky else 20)

    tuning, executor = tune(model, set={"way": ["old", "lucky"]})
    assert executor.changes_in("confirm") == ["set=way=lucky"]
    assert (tuning.change, tuning.ratio) == ("", 1)


def test_equal_candidates_on_a_noisy_machine_rarely_give_a_winner(tune):
    equal = variants(**{name: Truth(100) for name in "abcdef"})
    noisy = Machine(noise=0.05, per_process=0.08)
    answers = [tune(**equal, machine=noisy, seed=seed) for seed in range(40)]
    assert sum(bool(executor.changes_in("confirm")) for _, executor in answers) >= 20, "the screenings do mislead"
    assert sum(bool(tuning.change) for tuning, _ in answers) <= 0.05 * len(answers)


def test_only_lossy_candidates_that_would_lead_are_judged(tune):
    truths = {"float32": Truth(20), "float16": Truth(5, drop=0.05), "bfloat16": Truth(10, drop=0.001)}

    def model(case, stage):
        truth = truths[case.dtype]
        return replace(truth, milliseconds=truth.milliseconds * case.params["size"])

    # The six candidates take 5, 10, 15, 20, 30 and 60 ms. The first loses too much, and the second does not.
    tuning, executor = tune(model, dtype=list(truths), set={"size": [1, 3]}, data="rows.txt")
    assert tuning.change == "dtype=bfloat16"
    assert executor.changes_in("judge") == ["dtype=float16", "dtype=bfloat16"]
    assert sorted(states(tuning).values()) == ["lost", "right", "right", "unjudged", "unjudged"]


@pytest.mark.parametrize(
    ("layer_drops", "float_layers"),
    [
        ({"c": 0.04}, "c"),
        # c has 81% of the squared error, and leaves a drop of 1.4%. With e it is 99%, and a drop of 0.4% is left.
        ({"c": 0.021, "e": 0.01}, "c|e"),
        ({"c": 0.03, "e": 0.02, "a": 0.01}, "c|e|a"),
        ({"c": 0.2}, None),  # over 8 times the allowed drop is beyond repair
    ],
)
def test_a_quantised_candidate_is_repaired_with_its_worst_layers_in_float(tune, layer_drops, float_layers):
    drops = {**dict.fromkeys("abcdef", 0.001), **layer_drops}

    def model(case, stage):
        # A layer takes 4 ms in float, and 1 ms in int8.
        if case.quantize == "none":
            return Truth(24)
        quantized = set(drops) - set((case.keep_float or "").split("|"))
        return Truth(24 - 3 * len(quantized), drop=sum(drops[layer] for layer in quantized))

    options = {"runtime": "onnxruntime", "quantize": ["none", "dynamic-int8"], "data": "rows.txt"}
    tuning, _ = tune(model, is_module=True, layer_errors=drops, **options)
    assert states(tuning)["quantize=dynamic-int8"] == "lost"
    if float_layers:
        assert tuning.change == f"quantize=dynamic-int8 keep-float={float_layers}"
        assert tuning.ratio == pytest.approx((6 + 3 * len(float_layers.split("|"))) / 24, rel=0.01)
    else:
        assert tuning.change == ""


def test_a_layer_that_saves_much_time_stays_quantised_though_it_errs_most(tune):
    # Squared error for a millisecond saved: wide has 0.008^2 / 30, and a and b each have 0.0075^2 / 3.
    drops = {"wide": 0.008, "a": 0.0075, "b": 0.0075}

    def model(case, stage):
        quantized = set() if case.quantize == "none" else set(drops) - set((case.keep_float or "").split("|"))
        saved = sum(0.75 * LAYER_MILLISECONDS.get(layer, 4) for layer in quantized)
        return Truth(48 - saved, drop=sum(drops[layer] for layer in quantized))

    options = {"runtime": "onnxruntime", "quantize": ["none", "dynamic-int8"], "data": "rows.txt"}
    tuning, _ = tune(model, is_module=True, layer_errors=drops, **options)
    assert tuning.change == "quantize=dynamic-int8 keep-float=a|b"
    assert tuning.ratio == pytest.approx(18 / 48, rel=0.01)


def test_a_budget_that_the_data_would_fill_is_refused_at_once(tune):
    # 1,000 inputs of 50 ms take 50 s, and the winner's answers about as long again.
    with pytest.raises(UsageError, match=r"1,000 inputs, which leaves no time to search"):
        tune(**variants(old=Truth(50), new=Truth(25)), data="rows.txt", budget="80s")


def test_one_slow_call_does_not_get_a_budget_refused(tune):
    calls = itertools.count()

    def model(case, stage):
        return Truth(500 if next(calls) == 0 else {"old": 10, "new": 5}[case.params["way"]])

    tuning, _ = tune(model, set={"way": ["old", "new"]}, data="rows.txt", budget="80s")
    assert tuning.change == "set=way=new"


def test_the_default_budget_grows_for_data_that_would_use_it_up(tune):
    # One pass takes 700 s of the default 600.
    tuning, _ = tune(**variants(old=Truth(700), new=Truth(350)), data="rows.txt")
    assert tuning.change == "set=way=new"


def test_screening_leaves_time_for_the_real_inputs(tune):
    # Of 200 s, 70 are kept for the settings and the final timing, and 60 + 30 for the inputs on both sides. So only
    # two builds of 22 s start within the other 40 s. Without data, all four do.
    candidates = {name: Truth(30, build_seconds=22) for name in "abcd"}
    arguments = {**variants(old=Truth(60), **candidates), "budget": "200s"}
    assert tune(**arguments, data="rows.txt")[0].untried == ["set=way=c", "set=way=d"]
    assert not tune(**arguments)[0].untried


def test_the_search_goes_on_when_only_lossy_candidates_keep_to_the_limit(tune):
    # In full precision a call takes 20 ms, which is over the limit. bfloat16 halves that, and dynamic int8 does again.
    def model(case, stage):
        halvings = (case.dtype == "bfloat16") + (case.quantize == "dynamic-int8")
        return Truth(20 / 2**halvings)

    tuning, _ = tune(model, is_module=True, dtype=["float32", "bfloat16"], data="rows.txt", limit="p50=15ms")
    assert "quantize=dynamic-int8" in tuning.change
    assert tuning.ratio == pytest.approx(5 / 20, rel=0.01)


def test_the_budget_keeps_time_back_to_confirm_the_best_so_far(tune):
    # Screening stops once under 35% of the 100 s are left. Each candidate takes 25 s to build, and at most 3 s to
    # time, so three start in time: at 0, by 28 and by 56 s. The fourth would start after 75 s.
    candidates = {name: Truth(ms, build_seconds=25) for name, ms in {"a": 15, "b": 10, "c": 18, "d": 1}.items()}
    tuning, executor = tune(**variants(old=Truth(20), **candidates), budget="100s")
    assert (tuning.change, tuning.untried) == ("set=way=b", ["set=way=d"])
    assert executor.changes_in("confirm") == ["set=way=b"]
    assert tuning.sentence.startswith("The search is incomplete")


def test_an_interrupt_gives_the_best_so_far_without_a_ratio(tune):
    def model(case, stage):
        if case.params["ms"] == 1:
            raise KeyboardInterrupt
        return Truth(case.params["ms"])

    with pytest.raises(KeyboardInterrupt):
        tune(model, set={"ms": [20, 5, 10, 1]}, output="out.jsonl")
    tuning = infermeter.load("out.jsonl").tuning
    assert (tuning.change, tuning.ratio, tuning.stopped) == ("set=ms=5", None, True)
