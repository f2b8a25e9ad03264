import json
import re
import time

import pytest
import tiny_models
import torch
from command import QUICK, codes
from torch import nn

import infermeter
from infermeter.core.spec.record import Metric
from infermeter.workloads.layers.scaling import _MAX_RELATIVE_HALF_WIDTH, half_width

FAST = {"iterations": 5, "warmup": 1}


class Nap(nn.Module):
    def __init__(self, ms):
        super().__init__()
        self.ms, self.scale = ms, nn.Parameter(torch.ones(1))

    def forward(self, x):
        time.sleep(self.ms / 1e3)
        return x * self.scale


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.02)
        return gradient


class Odd(nn.Module):
    """A shared module, a layer that is called twice, keyword and nested inputs, and time in no layer."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Linear(1, 1)
        self.second = self.alias = Nap(2)
        self.first = nn.Linear(4, 4)

    def forward(self, batch, *, scale):
        x = self.first(input=batch["x"][0])
        time.sleep(0.01)
        return self.alias(self.second(x)) * scale


def rows(report, direction="forward", side=0):
    own = (each for each in report.results if each.parent and each.side == side)
    return {each.case.get("layer", each.kind): each for each in own if each.case["direction"] == direction}


def value(result, name="latency"):
    return result.metrics[name].value


def test_layers_come_in_the_order_of_their_calls_and_the_gap_is_measured(folder):
    model = Odd()
    found = rows(infermeter.layers(model, inputs={"batch": {"x": [torch.ones(2, 4)]}, "scale": 2}, **FAST))
    assert list(found) == ["first", "second", "gap"]
    assert value(found["second"], "calls") == 2
    assert value(found["second"]) >= 0.004
    assert value(found["gap"]) >= 0.01
    assert sum(value(each, "share") for each in found.values()) == pytest.approx(1)
    assert found["first"].setup["arguments"] == {"in_features": 4, "out_features": 4, "bias": True}
    assert found["first"].setup["input_shapes"] == [[2, 4]]
    assert all("forward" not in vars(each) for each in model.modules())


class Attention(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x, x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "shape", "flops"),
    [
        (nn.Linear(8, 16), (3, 5, 8), 2 * 3 * 5 * 8 * 16),
        (nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), (2, 4, 8, 8), 2 * (2 * 6 * 4 * 4) * (2 * 3 * 3)),
        (Attention(), (2, 3, 7, 8), 2 * 2 * (2 * 3 * 7 * 7 * 8)),
        (nn.TransformerEncoderLayer(8, 2, 32, batch_first=True), (1, 5, 8), 2 * 5 * (4 * 64 + 2 * 256) + 4 * 25 * 8),
    ],
)
def test_flops_match_hand_calculation(folder, layer, shape, flops):
    model = nn.Sequential(layer, nn.Identity())
    found = rows(infermeter.layers(model, inputs=torch.randn(shape), depth=1, **FAST))
    assert value(found["0"], "flops") == flops
    assert value(found["1"], "bytes_moved") == 0


def test_backward_time_goes_to_its_own_layer_and_not_to_the_activation_after_it(folder):
    class Slow(nn.Linear):
        def forward(self, x):
            return SlowBackward.apply(super().forward(x))

    model = nn.Sequential(Slow(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 4))
    report = infermeter.layers(model, inputs=torch.ones(2, 4), backward=True, **FAST)
    forward, backward = rows(report), rows(report, "backward")
    assert value(backward["0"]) >= 0.02 > max(value(backward["1"]), value(backward["2"]), value(forward["0"]))
    assert all(each.grad is None for each in model.parameters())


@pytest.mark.slow
def test_the_layer_that_changed_is_ranked_first_and_a_gate_is_for_the_whole(folder):
    before, after = (nn.Sequential(Nap(1), Nap(middle), Nap(1)) for middle in (1, 20))
    report = infermeter.layers(before, vs=after, inputs=torch.ones(1), iterations=30, warmup=1, fail_if_slower="5%")
    changes = [each for each in report.comparisons if each.difference is not None]
    assert (changes[0].case["layer"], changes[0].verdict, changes[0].gate) == ("1", "slower", None)
    assert changes[0].part_of_change == pytest.approx(1, abs=0.2)
    assert changes[0].alpha == pytest.approx(0.05 / 5.5)
    assert report.exit_status == 1
    assert "Which layer changed" in report.render()


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_models.save("bert", tmp_path_factory.mktemp("bert"))


def paths(document):
    return [each["case"]["layer"] for each in document["results"] if each["kind"] == "layer"]


@pytest.mark.slow
def test_depth_and_patterns_pick_the_layers_and_a_sweep_is_analysed_again_when_saved(cli, bert, folder):
    words = f"layers {bert} --random-weights --seq 8 {QUICK}"
    sweep = cli.json(f"{words} --batch 1,2,4 -o all.jsonl")
    assert paths(sweep)[:4] == ["bert.embeddings", "bert.encoder.layer.0", "bert.encoder.layer.1", "cls"]
    shown = cli("show all.jsonl --predict 3").stdout
    assert "encoder.layer.0-1" in shown
    assert "at 3" in shown
    whole = next(each for each in cli.json("show all.jsonl --predict 3,9")["scaling"] if each["kind"] == "model")
    two, four = (each["metrics"]["latency"] for each in sweep["results"] if each["id"] in whole["results"][1:])
    is_vague = any((half_width(Metric(**each)) or 0) > _MAX_RELATIVE_HALF_WIDTH for each in (two, four))
    between = None if is_vague else pytest.approx((two["value"] + four["value"]) / 2)
    assert [each["latency"] for each in whole["predicted"]] == [between, None]
    assert "Linear" not in cli("show all.jsonl --by-type").stdout
    assert cli.json(f"{words} --batch 1,2,4 -o all.jsonl --resume")["results"] == sweep["results"]
    assert any(each["case"].get("layer") for each in cli.json("compare all.jsonl all.jsonl")["comparisons"])
    picked = paths(cli.json(f"{words} --depth 1 --vs 'depth=all only=*.query|Embedding'"))
    assert picked[:2] == ["bert", "cls"]
    assert len(picked[2:]) == 5
    assert "matches no layer" in cli.refusal(f"{words} --only Lineer")


def test_a_chrome_trace_is_one_real_pass_without_overlaps(folder):
    report = infermeter.layers(Odd(), inputs={"batch": {"x": [torch.ones(2, 4)]}, "scale": 2}, **FAST)
    spans = [each for each in json.loads(report.render("chrome-trace"))["traceEvents"] if each["ph"] == "X"]
    assert [each["name"] for each in spans if each["cat"] == "layer"] == ["first", "second", "second"]
    assert all(a["ts"] + a["dur"] == pytest.approx(b["ts"]) for a, b in zip(spans, spans[1:]))


NET = """
import torch
from torch import nn
def net():
    return nn.Sequential(nn.Linear(64, 8), nn.Linear(8, 2048), nn.ReLU(), nn.Linear(2048, 1024)), (torch.randn(64, 64),)
def plain():
    return print
"""


@pytest.mark.parametrize(
    ("runtime", "finding"),
    [
        ("onnxruntime", "profiled"),
        pytest.param("openvino", "averaged_layers", marks=pytest.mark.slow),
        pytest.param("jax", "compiled_alone", marks=pytest.mark.slow),
        pytest.param("torch-compile --compile-backend aot_eager", "compiled_alone", marks=pytest.mark.slow),
    ],
)
def test_each_runtime_finds_the_heavy_layer_and_says_how(cli, folder, runtime, finding):
    (folder / "m.py").write_text(NET)
    whole, *found = cli.json(f"layers m.py:net --runtime {runtime} --threads 1 {QUICK}")["results"]
    heaviest = max(found, key=lambda each: each["metrics"]["latency"]["value"] or 0)
    assert heaviest["case"]["layer"] == "3"
    assert 0.2 < heaviest["metrics"]["latency"]["value"] / whole["metrics"]["latency"]["value"] < 5
    assert finding in codes(whole)
    if runtime == "onnxruntime":
        assert [each["case"]["fused"] for each in found if "fused" in each["case"]] == ["1 + 2"]


def test_a_plain_callable_has_no_layers(cli, folder):
    (folder / "m.py").write_text(NET)
    assert cli.json("layers m.py:plain", status=3)["results"][0]["error"]["kind"] == "unsupported"


@pytest.mark.gpu
def test_on_a_gpu_events_put_the_time_where_the_work_is(folder):
    model = nn.Sequential(nn.Linear(4096, 4096), nn.Linear(4096, 1))
    report = infermeter.layers(model, inputs=torch.randn(4096, 4096), device="cuda", backward=True, time="1s")
    for direction in ("forward", "backward"):
        assert value(rows(report, direction)["0"]) > 3 * value(rows(report, direction)["1"])
    assert value(report.results[0], "layer_sum") == pytest.approx(value(report.results[0]), rel=0.2)


def test_a_layer_whose_work_cannot_be_counted_has_no_flops_and_no_bound(folder):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 32, batch_first=True), 2)
    padding = torch.tensor([[False] * 4, [False, False, True, True]])
    inputs = {"src": torch.randn(2, 4, 8), "src_key_padding_mask": padding}
    layer = rows(infermeter.layers(model, inputs=inputs, **FAST))["layers.0"]
    assert "cannot be counted" in layer.metrics["flops"].reason
    assert (value(layer, "flops"), layer.setup["bound"]) == (None, None)


@pytest.mark.slow
def test_a_layer_that_only_one_side_has_is_named_and_takes_its_part(folder):
    before, after = nn.Sequential(Nap(1), Nap(1)), nn.Sequential(Nap(1), Nap(1), Nap(50))
    report = infermeter.layers(before, vs=after, inputs=torch.ones(1), **FAST)
    assert re.search(r"Only after, with .*: 2\.", repr(report))
    assert sum(each.part_of_change or 0 for each in report.comparisons) < 0.5
    first = report.charts()["waterfall"].spec["data"]["values"][0]
    assert (first["label"], first["verdict"]) == ("2", "one side only")
