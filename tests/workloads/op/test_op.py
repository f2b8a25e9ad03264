import shutil
from dataclasses import replace
from pathlib import Path

import numpy
import pytest
import records
import torch
from command import QUICK, codes, of_metric

import infermeter
from infermeter.core.spec.case import Case
from infermeter.core.text.secrets import redact
from infermeter.devices.device import HOST
from infermeter.workloads.op.decorator import case_entries
from infermeter.workloads.op.worker import source as suite
from infermeter.workloads.op.worker.collecting import collect_operators
from infermeter.workloads.op.worker.replaying import replay
from infermeter.workloads.op.worker.suite import OPERATORS

FAST = {"iterations": 5, "warmup": 1}


@pytest.fixture
def ops(cli, folder):
    shutil.copy(Path(__file__).parents[2] / "operators.py", folder / "s.py")
    return lambda words, status=0: cli.json(f"ops --suite s.py {QUICK} {words}", status)


def params(document, name):
    return [each["case"]["params"][name] for each in document["results"]]


@pytest.mark.slow
def test_a_suite_is_selected_by_pattern_and_tag_and_its_counts_give_rates(ops):
    assert params(ops("wait"), "ms") == [1, 2, 3]
    assert params(ops("WAIT --tag long"), "shape") == [[4]]
    (result,) = ops("'wait ms=2'")["results"]
    metrics = result["metrics"]
    assert (result["kind"], result["case"]["operator"], result["case"]["direction"]) == ("operator", "wait", "forward")
    assert metrics["latency"]["value"] >= 0.002
    assert metrics["flop_rate"]["value"] == pytest.approx(2000 / metrics["latency"]["value"])
    assert metrics["bandwidth"]["value"] == pytest.approx(64 / metrics["latency"]["value"])
    assert 0 < metrics["loop_overhead"]["value"] < metrics["latency"]["value"]


def test_set_replaces_a_declared_list_and_voids_a_fixed_count(ops):
    (result,) = ops("wait --tag short --set ms=4")["results"]
    assert result["metrics"]["flops"]["value"] == 4000
    assert result["metrics"]["bytes_moved"]["value"] is None


def test_cases_share_workers_and_a_fault_costs_only_its_own_case(ops, cli):
    results = ops("fragile", status=3)["results"]
    assert [each.get("error", {}).get("kind") for each in results] == [None, "crash", "exception", None]
    first, last = ({block["process"] for block in each["samples"]} for each in (results[0], results[-1]))
    assert first == last
    assert len(first) == 5
    assert not cli.leftovers()


@pytest.mark.skipif(torch.cuda.is_available(), reason="it has a GPU")
def test_cuda_cases_are_skipped_and_objects_are_found_again_by_name(ops, cli):
    found = [(each["case"]["params"]["function"], each["status"]) for each in ops("pick")["results"]]
    assert found == [("min", "ok"), ("min", "skipped"), ("max", "ok"), ("max", "skipped")]
    assert "2 cases skipped" in cli("show .infermeter").stdout
    assert len(ops("pick --device cpu")["results"]) == 2


@pytest.mark.parametrize("cache", ["hot", "cold"])
def test_an_operator_that_writes_its_input_never_meets_its_own_output(ops, cache):
    given, captured = ops(f"in_place --cache {cache}")["results"]
    calls = [
        max(block["calls"] for block in each["samples"] if block["phase"] == "timed") for each in (given, captured)
    ]
    assert given["setup"]["restored_inputs"]
    assert (calls[0] > 1, calls[1]) == (cache == "hot", 1)


def test_a_factory_can_make_its_own_backward_call(ops):
    assert [each["case"]["direction"] for each in ops("own_backward")["results"]] == ["forward", "backward"]
    (result,) = ops("own_backward --direction backward")["results"]
    assert result["metrics"]["latency"]["value"] >= 0.005


def test_two_implementations_are_compared_case_by_case(ops):
    comparisons = of_metric(ops("wait --tag short --vs op=slower --iterations 50"))
    assert [(each["case"]["params"]["ms"], each["verdict"], each["outputs"]) for each in comparisons] == [
        (1, "slower", "match"),
        (2, "slower", "match"),
    ]


@pytest.mark.slow
def test_resume_and_list_measure_nothing(ops, cli):
    first = ops("wait")
    assert ops("wait --resume")["results"] == first["results"]
    listing = cli("ops wait --suite s.py --list").stdout
    assert "ms=3 shape=[4]" in listing
    assert "3 cases" in listing


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("wiat --suite s.py", "Did you mean wait?"),
        ("--suite s.py --tag lung", "Did you mean long?"),
        ("--suite s.py --set mss=1", "Did you mean ms?"),
        ("wait --suite s.py --vs op=slowr", "Did you mean slower?"),
        ("--suite f.py", "declares no operator"),
        ("--suite t.py", "There is no file t.py"),
        ("--suite bad.py", "No module named 'absent'"),
        ("--suite s.py --random-weights", "Add --from"),
    ],
)
def test_bad_input_is_told_in_a_line(ops, cli, folder, words, told):
    (folder / "bad.py").write_text("import absent\n")
    assert told in cli.refusal(f"ops {words}")


def test_a_wrong_declaration_is_refused_where_it_stands():
    with pytest.raises(infermeter.UsageError, match="Did you mean size"):
        infermeter.op(sise=[1])(lambda size: None)
    with pytest.raises(infermeter.UsageError, match="told apart"):
        infermeter.op(f=[lambda: 1, lambda: 2])(lambda f: None)


def test_every_short_built_in_case_runs_on_finite_inputs_that_are_not_zeros():
    entries = [each for each in case_entries(OPERATORS) if each["params"]["device"] == "cpu"]
    smallest = {}
    for entry in entries:
        size = numpy.prod([float(value) for value in entry["params"].values() if isinstance(value, int)])
        smallest[entry["name"]] = min(
            smallest.get(entry["name"], (size, entry)), (size, entry), key=lambda each: each[0]
        )
    assert len(smallest) == len(OPERATORS)
    for name, (_, entry) in smallest.items():
        case = Case(name, "op", params={key: value for key, value in entry["params"].items() if isinstance(value, int)})
        program = suite.build(case, suite.load(case))
        output = program.function(*program.args)
        output = (output[0] if isinstance(output, tuple) else output).dequantize()
        assert output.isfinite().all() and output.any(), name


@pytest.mark.slow
def test_the_built_in_suite_counts_work_and_runs_backward_and_on_another_runtime(cli):
    document = cli.json(f"ops 'matmul M=16' --device cpu --vs runtime=onnxruntime {QUICK}")
    forward, exported, backward, skipped = document["results"]
    assert forward["metrics"]["flops"]["value"] == 2 * 16**3
    assert forward["metrics"]["bytes_moved"]["value"] == 3 * 16 * 16 * 4
    assert backward["metrics"]["flops"]["value"] == 4 * 16**3
    assert 0 < forward["metrics"]["ceiling_share"]["value"] < 1
    assert (exported["case"]["runtime"], skipped["status"]) == ("onnxruntime", "skipped")
    assert [each["outputs"] for each in of_metric(document)] == ["match"]


@pytest.mark.slow
def test_a_models_operators_are_ranked_by_their_part_in_it(cli, folder):
    (folder / "m.py").write_text(
        "import torch\n"
        "def net(batch):\n"
        "    wide = torch.nn.Linear(512, 512)\n"
        "    return torch.nn.Sequential(wide, torch.nn.ReLU(), wide, torch.nn.Flatten()), (torch.randn(batch, 512),)\n"
    )
    linear, relu = cli.json(f"ops --from m.py:net --batch 256 {QUICK}")["results"]
    assert (linear["case"]["operator"], relu["case"]["operator"]) == ("aten.linear", "aten.relu")
    assert linear["case"]["params"]["input"].startswith("float32[256,512]")
    assert linear["metrics"]["flops"]["value"] == 2 * 256 * 512 * 512
    assert 1 > linear["metrics"]["share"]["value"] > relu["metrics"]["share"]["value"]


def test_the_key_of_attention_is_no_secret_and_shapes_are_shown_briefly():
    params = redact({"query": "float32[1,2,8]", "key": "float32[1,2,8]/[16,1,2]", "mask": "bool[2,2]=0..1"})
    case = {"operator": "aten.attention", "params": params, "dtype": "float32"}
    shown = records.report(replace(records.result(), kind="operator", case=case, setup={"from": "m"})).render()
    assert "1x2x8 1x2x8(strided) bool:2x2" in shown


def test_a_dispatched_call_is_made_again_with_its_strides_and_valid_indices(monkeypatch):
    monkeypatch.setattr("infermeter.workloads.op.worker.collecting._MIN_TIMED_SECONDS", 0)
    table, index = torch.randn(5, 3).t(), torch.tensor([2, 1])
    found = collect_operators(lambda: table.index_select(0, index).masked_fill(index[:, None] > 1, -torch.inf), HOST)
    calls = {each["name"]: replay(each["name"], each["params"], "cpu", None) for each in found}
    function, (source, _, picks) = calls["aten.index_select"]
    assert (source.stride(), function(source, 0, picks).shape) == ((1, 3), (2, 5))
    assert set(picks.tolist()) <= {1, 2}
    assert calls["aten.masked_fill.Scalar"][1][2] == -torch.inf


@pytest.mark.slow
def test_live_operators_of_numpy_torch_and_jax(folder):
    import jax

    values = numpy.ones((8, 8))
    (result,) = infermeter.ops(numpy.ndarray.__imul__, inputs=(values, 2.0), **FAST).results
    assert result.setup["restored_inputs"]
    assert result.metrics["bytes_moved"].value == 2 * values.nbytes
    assert (values == 1).all()
    (result,) = infermeter.ops(torch.relu, inputs=torch.zeros(4, 4), **FAST).results
    assert "zero_inputs" in codes(infermeter.Report(results=[result]).to_dict()["results"][0])

    @infermeter.op(n=[4], backward=True)
    def square(n):
        return jax.jit(lambda x: x @ x), (jax.numpy.ones((n, n)),)

    results = infermeter.ops(square, **FAST).results
    assert [(each.status, each.case["runtime"]) for each in results] == [("ok", "jax")] * 2


@pytest.mark.gpu
def test_on_a_gpu_device_time_is_apart_and_a_graph_takes_out_the_launch(cli):
    document = cli.json("ops 'add M=1' --tag short --device cuda --vs graph --vs cache=cold")
    eager, graph, cold = (each["metrics"] for each in document["results"])
    assert eager["device_time"]["value"] < eager["latency"]["value"]
    assert graph["latency"]["value"] < eager["latency"]["value"]
    assert cold["device_time"]["value"] > 0
    words = "ops 'conv2d N=16 C=128' --tag long --dtype float32 --device cuda --direction backward"
    (backward,) = cli.json(words)["results"]
    assert backward["metrics"]["latency"]["value"] > 0.9 * backward["metrics"]["device_time"]["value"]


GLOBAL = numpy.arange(8.0)


class Holder:
    def __init__(self):
        self.values = numpy.arange(8.0)


def reverse(values):
    assert values[0] == 0, "it met its own output"
    values[:] = values[::-1].copy()


def test_a_global_array_and_an_attribute_are_restored(folder):
    for call, inputs in ((lambda: reverse(GLOBAL), ()), (lambda holder: reverse(holder.values), (Holder(),))):
        (result,) = infermeter.ops(call, inputs=inputs, **FAST).results
        assert (result.status, result.setup["restored_inputs"]) == ("ok", True)


def test_bytes_count_what_is_captured_and_an_output_buffer_once(folder):
    weight, x = torch.randn(16, 16), torch.randn(1, 16)
    (result,) = infermeter.ops(lambda x, y: torch.mm(x, weight, out=y), inputs=(x, x.clone()), **FAST).results
    assert result.metrics["bytes_moved"].value == weight.nbytes + 2 * x.nbytes


def test_a_declared_count_belongs_to_its_own_case_and_must_be_one(folder):
    @infermeter.op(cases=[{"m": 1, "n": 1}, {"m": 2, "n": 2}], flops=10)
    @infermeter.op(cases=[{"m": 1, "n": 2}], flops=77)
    @infermeter.op(cases=[{"m": 3, "n": 3}], flops=float("nan"))
    def add(m, n):
        return lambda: m + n

    *counted, wrong = infermeter.ops(add, **FAST).results
    assert [each.metrics["flops"].value for each in counted] == [10, 10, 77]
    assert "Declare a number" in wrong.error.message


@pytest.mark.slow
def test_a_vector_of_zeros_is_a_finding_unless_it_may_be_a_bias(folder):
    def found(function, *inputs):
        return {each.code for each in infermeter.ops(function, inputs=inputs, **FAST).results[0].findings}

    assert "zero_inputs" in found(torch.exp, torch.zeros(64))
    assert "zero_inputs" not in found(torch.add, torch.randn(4, 64), torch.zeros(64))


def test_boundaries_rise_in_a_replay():
    params = {"self": "float32[64,16]", "mat2": "float32[8,16,16]", "offs": "int32[8]=8..64"}
    _, (_, _, ends) = replay("aten._grouped_mm", params, "cpu", None)
    assert ends.tolist() == list(range(8, 65, 8))
