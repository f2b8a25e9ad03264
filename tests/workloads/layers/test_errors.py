"""Which layer loses accuracy, and keeping layers in float."""

import copy
from pathlib import Path

import numpy as np
import onnx_graphs
import pytest
import tiny_models
import torch
from command import QUICK, codes
from onnx import helper
from torch import nn

import infermeter
from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.runtimes.torch.quantization import quantize
from infermeter.sources.layer_names import kept_in_float

FAST = {"iterations": 3, "warmup": 1}
ROWS = np.random.default_rng(0).standard_normal((8, 32), np.float32)
FACTORY = """
import torch
from torch import nn

def blocks():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.Tanh()) for _ in range(4)))
    with torch.no_grad():  # large weights on a feature that is always 0 leave few steps for the others
        model[1][0].weight[0] = model[1][0].bias[0] = 0
        model[2][0].weight[:, 0] = 8
    return model, torch.randn(1, 32)
"""


def errors(results, name="own_error"):
    rows = (each if isinstance(each, dict) else {"case": each.case, "metrics": each.metrics} for each in results)
    found = {each["case"]["layer"]: each["metrics"][name] for each in rows if name in each["metrics"]}
    return {path: each["value"] if isinstance(each, dict) else each.value for path, each in found.items()}


def relative(expected, got):
    return float(np.mean(np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)))


def chain():
    """Three products. The second has one large weight, which leaves few steps for the others."""
    weights = {name: np.random.default_rng(n).standard_normal((32, 32), np.float32) / 6 for n, name in enumerate("abc")}
    weights["b"][0, 0] = 12
    steps = zip("abc", ("x", "after a", "after b"), ("after a", "after b", "y"))
    nodes = [helper.make_node("MatMul", [x, name], [y], f"/{name}/MatMul") for name, x, y in steps]
    np.savez("rows.npz", x=ROWS)
    onnx_graphs.save("chain.onnx", nodes, {"x": (onnx_graphs.FLOAT, ["N", 32])}, {"y": onnx_graphs.FLOAT}, weights)


def test_errors_on_torch_equal_those_by_hand(folder):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.ReLU(inplace=True)) for _ in range(4)))
    changed, x = copy.deepcopy(model), torch.tensor(ROWS)
    with torch.no_grad():
        changed[1][0].weight += 0.02 * torch.randn(32, 32)
        by_hand = {str(n): relative(model[: n + 1](x).numpy(), changed[: n + 1](x).numpy()) for n in range(4)}
    np.savez("rows.npz", x=ROWS)
    report = infermeter.layers(model, inputs=x[:1], vs=changed, data="rows.npz", **FAST)
    assert errors(report.results, "accumulated_error") == pytest.approx(by_hand, rel=1e-4)
    assert errors(report.results) == pytest.approx({"0": 0, "1": by_hand["1"], "2": 0, "3": 0}, rel=1e-4)
    assert "1 has the largest error of its own" in str(report)


@pytest.mark.slow
def test_the_layer_that_loses_most_on_onnxruntime_is_named_and_can_be_kept(cli):
    chain()
    sides = "--vs quantize=dynamic-int8 --vs 'quantize=dynamic-int8 keep-float=b' --allow-different-outputs"
    results = cli.json(f"layers chain.onnx --data rows.npz {sides} -o kept.jsonl {QUICK}")["results"]
    whole, kept = ([each for each in results if each["side"] == side] for side in (1, 2))
    assert max(errors(whole), key=errors(whole).get) == "b"
    assert errors(kept) == pytest.approx({**errors(whole), "b": 0}, abs=1e-6)
    assert errors(kept, "accumulated_error")["b"] > 1e-3
    assert [side[0]["metrics"]["quantized_share"]["value"] for side in (whole, kept)] == pytest.approx(
        [1, 2 / 3], abs=0.03
    )
    assert "give this side keep-float=b" in cli("show kept.jsonl").stdout


def test_patterns_take_what_lies_in_a_match_and_each_must_match():
    modules = [("blocks.1.up", "Linear"), ("blocks.10.up", "Linear"), ("blocks.10", "Block"), ("head", "Conv2d")]
    assert kept_in_float("blocks.1", modules) == {"blocks.1", "blocks.1.up"}
    assert kept_in_float("Block|Conv*", modules) == {"blocks.10", "blocks.10.up", "head"}
    assert kept_in_float("0", [("0.0", "Linear"), ("1.0", "Linear")]) == {"0", "0.0"}
    with pytest.raises(UsageError, match=r"--keep-float haed matches no layer\. Did you mean head"):
        kept_in_float("up|haed", modules)


def test_torch_keeps_a_layer_in_float_under_any_of_its_names():
    model = nn.ModuleDict({"first": nn.Linear(32, 32), "second": (shared := nn.Linear(32, 32)), "alias": shared})
    quantize(Case("m", quantize="weight-int8", keep_float="alias"), model)
    assert [type(each.weight) is nn.Parameter for each in model.values()] == [False, True, True]


@pytest.mark.slow
def test_what_keep_float_cannot_do_is_told(cli):
    chain()
    assert "matches no layer" in cli.refusal("run chain.onnx --quantize dynamic-int8 --keep-float d")
    assert "does nothing without --quantize" in cli.refusal("run chain.onnx --keep-float a")
    assert "leaves no weight" in cli("run chain.onnx --quantize dynamic-int8 --keep-float '*'", status=3).stdout
    tiny_models.save("bert", "bert")
    assert "Did you mean" in cli.refusal("run ./bert --random-weights --vs 'quantize=weight-int8 keep-float=Lineer'")


@pytest.mark.slow
@pytest.mark.parametrize(
    "side", ["quantize=weight-int8", *(f"runtime=onnxruntime quantize={each}-int8" for each in ("dynamic", "static"))]
)
def test_a_kept_block_of_a_module_has_no_error_and_leaves_the_others_as_they_were(cli, side):
    Path("m.py").write_text(FACTORY)
    np.savez("rows.npz", x=ROWS)
    sides = f"--vs '{side}' --vs '{side} keep-float=2' --vs '{side} keep-float=0|1|3' --allow-different-outputs"
    results = cli.json(f"layers m.py:blocks --data rows.npz {sides} {QUICK}")["results"]
    whole, kept = (errors(each for each in results if each["side"] == side) for side in (1, 2))
    alone = errors((each for each in results if each["side"] == 3), "accumulated_error")
    assert alone["2"] == pytest.approx(whole["2"], rel=0.01)
    assert min(whole.values()) > 1e-3
    assert max(whole, key=whole.get) == "2"
    assert kept == pytest.approx({**whole, "2": 0}, abs=1e-5)


@pytest.mark.slow
def test_a_runtime_that_hides_its_layers_says_so_and_keeps_its_times(cli):
    chain()
    results = cli.json(f"layers chain.onnx --data rows.npz --vs runtime=openvino {QUICK}")["results"]
    candidate = next(each for each in results if each["side"] == 1)
    assert "no_layer_errors" in codes(candidate)
    assert (candidate["status"], errors(results)) == ("ok", {})
