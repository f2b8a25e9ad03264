"""A linear layer is quantised however the graph spells it. NumPy and torch give the expected outputs."""

import numpy as np
import pytest

pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")

from onnx.helper import make_node  # noqa: E402
from onnx_graphs import FLOAT, INT64, outputs, program_of, save, start  # noqa: E402

from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.runtimes.onnxruntime import running as onnxruntime  # noqa: E402
from infermeter.sources.program import Program  # noqa: E402

SIZE = 64
WEIGHT = np.random.default_rng(0).standard_normal((SIZE, SIZE), np.float32) / 8
BIAS = np.random.default_rng(1).standard_normal(SIZE, np.float32)
#: The relative error of two layers. Rounding to n bits errs by about 2 ** (1 - n) of a normal weight in each.
MOST_ERROR = {"weight-int8": 0.03, "weight-int4": 0.2, "dynamic-int8": 0.05, "static-int8": 0.1}
TRANSPOSE = make_node("Transpose", ["weight"], ["transposed"])


def branch(name, **attributes):
    node = make_node("Gemm", ["x", "weight"], [name], **attributes)
    return onnx.helper.make_graph([node], name, [], [onnx.helper.make_tensor_value_info(name, FLOAT, None)])


#: Each graph's nodes, and what they compute.
GRAPHS = {
    "gemm": ([make_node("Gemm", ["x", "weight", "bias"], ["y"], transB=1)], lambda x: x @ WEIGHT.T + BIAS),
    "gemm without a bias": ([make_node("Gemm", ["x", "weight", ""], ["y"])], lambda x: x @ WEIGHT),
    "scaled gemm": (
        [make_node("Gemm", ["x", "weight", "bias"], ["y"], alpha=2.0, beta=-3.0, transA=1)],
        lambda x: 2 * x.T @ WEIGHT - 3 * BIAS,
    ),
    "transpose": ([TRANSPOSE, make_node("MatMul", ["x", "transposed"], ["y"])], lambda x: x @ WEIGHT.T),
    "joined weights": (
        [
            make_node("Constant", [], ["left"], value=onnx.numpy_helper.from_array(WEIGHT[:, :16])),
            make_node("Constant", [], ["right"], value=onnx.numpy_helper.from_array(WEIGHT[:, 16:].T)),
            make_node("Transpose", ["right"], ["transposed"]),
            make_node("Concat", ["left", "transposed"], ["joined"], axis=1),
            make_node("MatMul", ["x", "joined"], ["y"]),
        ],
        lambda x: x @ WEIGHT,
    ),
    "constant": (
        [
            make_node("Constant", [], ["constant"], value=onnx.numpy_helper.from_array(WEIGHT)),
            make_node("MatMul", ["x", "constant"], ["y"]),
        ],
        lambda x: x @ WEIGHT,
    ),
    "shared": (
        [TRANSPOSE, make_node("MatMul", ["x", "transposed"], ["h"]), make_node("MatMul", ["h", "transposed"], ["y"])],
        lambda x: x @ WEIGHT.T @ WEIGHT.T,
    ),
}


def relative_error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def run_quantized(folder, nodes, scheme, **options):
    """Return the input, the quantised graph's output for it, and the setup."""
    read = {name for node in nodes for name in node.input}
    weights = {name: array for name, array in {"weight": WEIGHT, "bias": BIAS}.items() if name in read}
    path = save(folder / "model.onnx", nodes, {"x": (FLOAT, [SIZE, SIZE])}, {"y": FLOAT}, weights)
    return run_file(folder, path, scheme, **options)


def run_file(folder, path, scheme, **options):
    case = Case(path, quantize=scheme, **options)
    runner, setup = start(onnxruntime, case, folder)
    return program_of(case).kwargs["x"], outputs(runner)[0], setup


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(("scheme", "bits"), [("weight-int8", 8), ("weight-int4", 4)])
def test_weights_are_packed(tmp_path, graph, scheme, bits):
    nodes, expected = GRAPHS[graph]
    x, got, setup = run_quantized(tmp_path, nodes, scheme)
    assert 1e-4 < relative_error(got, expected(x)) < MOST_ERROR[scheme]
    assert setup.readings["quantized_share"] > 0.98
    # The packed weight, once; a float32 scale for each 32 of its values; and at most the bias and `beta`.
    least = WEIGHT.size * bits // 8 + WEIGHT.size // 32 * 4
    assert least <= setup.weight_bytes <= least + BIAS.nbytes + 4
    assert not setup.findings


@pytest.mark.parametrize("graph", ["transpose", "constant", "shared"])
@pytest.mark.parametrize("scheme", ["dynamic-int8", "static-int8"])
def test_products_run_on_integers(tmp_path, graph, scheme):
    nodes, expected = GRAPHS[graph]
    x, got, setup = run_quantized(tmp_path, nodes, scheme)
    assert 1e-4 < relative_error(got, expected(x)) < MOST_ERROR[scheme]
    assert setup.facts["integer_products"] == ("2 of 2" if graph == "shared" else "1 of 1")
    assert setup.weight_bytes < WEIGHT.nbytes / 3


def test_layers_in_branches_are_packed(tmp_path):
    choice = make_node("If", ["flag"], ["y"], then_branch=branch("a", transB=1), else_branch=branch("b"))
    inputs = {"x": (FLOAT, [2, SIZE]), "flag": (onnx.TensorProto.BOOL, [1])}
    case = Case(save(tmp_path / "m.onnx", [choice], inputs, {"y": FLOAT}, {"weight": WEIGHT}), quantize="weight-int8")
    runner, setup = start(onnxruntime, case, tmp_path)
    x = program_of(case).kwargs["x"]
    for flag, expected in [(True, x @ WEIGHT.T), (False, x @ WEIGHT)]:
        (got,) = runner.to_host(runner.call_on(((), {"x": x, "flag": np.array([flag])}))())
        assert 1e-4 < relative_error(got, expected) < MOST_ERROR["weight-int8"]
    assert setup.readings["quantized_share"] == 1


def test_an_output_layer_that_shares_the_embeddings_is_packed(tmp_path):
    nodes = [make_node("Gather", ["weight", "ids"], ["x"]), TRANSPOSE, make_node("MatMul", ["x", "transposed"], ["y"])]
    path = save(tmp_path / "m.onnx", nodes, {"ids": (INT64, [1, 4])}, {"y": FLOAT}, {"weight": WEIGHT})
    case = Case(path, quantize="weight-int8")
    runner, setup = start(onnxruntime, case, tmp_path)
    expected = WEIGHT[program_of(case).kwargs["ids"]] @ WEIGHT.T
    assert 1e-4 < relative_error(outputs(runner)[0], expected) < MOST_ERROR["weight-int8"]
    assert setup.readings["quantized_share"] == 0.5


def test_a_gemm_can_be_kept_in_float(tmp_path):
    nodes = [make_node("Gemm", ["x", "weight"], ["h"], "first"), make_node("Gemm", ["h", "weight"], ["y"], "last")]
    _, _, setup = run_quantized(tmp_path, nodes, "weight-int8", keep_float="last")
    assert (setup.facts["integer_products"], setup.readings["quantized_share"]) == ("1 of 2", 0.5)


def test_an_exported_mlp_with_2d_inputs_is_quantised_as_on_torch(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)).eval()
    x = torch.randn(8, 64)
    runner, setup = start(onnxruntime, Case("mlp", quantize="weight-int8"), tmp_path, Program(model, (x,)))
    assert 1e-4 < relative_error(outputs(runner)[0], model(x).detach().numpy()) < MOST_ERROR["weight-int8"]
    weights, biases = 64 * 128 + 128 * 10, 128 + 10
    assert setup.readings["quantized_share"] == pytest.approx(weights / (weights + biases), abs=1e-4)


@pytest.mark.parametrize("scheme", ["dynamic-int8", "static-int8", "weight-int8"])
def test_the_weights_inside_a_fused_attention_are_quantised(tmp_path, scheme):
    generator = np.random.default_rng(0)
    packed = generator.standard_normal((SIZE, 3 * SIZE), np.float32) / 16
    bias = generator.standard_normal(3 * SIZE, np.float32) / 4
    causal_mask = np.triu(np.full((1, 1, 8, 8), -1e4, np.float32), 1)
    inputs = ["x", "packed", "bias", "", "", "mask"]
    node = make_node(
        "Attention", inputs, ["y"], "attention", domain="com.microsoft", num_heads=1, qkv_hidden_sizes=[SIZE] * 3
    )
    weights = {"packed": packed, "bias": bias, "mask": causal_mask}
    path = save(tmp_path / "model.onnx", [node], {"x": (FLOAT, [1, 8, SIZE])}, {"y": FLOAT}, weights)
    model = onnx.load(path)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    x, y, setup = run_file(tmp_path, path, scheme)

    query, key, value = np.split(x[0] @ packed + bias, 3, axis=-1)
    scores = np.exp(query @ key.T / SIZE**0.5 + causal_mask[0, 0])
    assert relative_error(y[0], scores / scores.sum(-1, keepdims=True) @ value) < MOST_ERROR[scheme]
    assert setup.readings["quantized_share"] > 0.9
