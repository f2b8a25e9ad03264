"""Every mapped operator against torch. All samples share one export a type, as an export takes seconds."""

import functools
import math
from types import SimpleNamespace

import numpy
import pytest
from command import slow_but

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

from infermeter.core.exchange.tensors import as_tensor, leaves  # noqa: E402
from infermeter.runtimes.converters.aten import capture, interpreter  # noqa: E402
from infermeter.sources.program import Program  # noqa: E402

aten = torch.ops.aten
F = torch.nn.functional
attend = F.scaled_dot_product_attention

TOLERANCE = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def operands(dtype):
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(dtype)

    x = normal(3, 4)
    return {
        "x": x,
        "y": normal(3, 4),
        "positive": x.abs() + 0.5,
        "unit": x.tanh() * 0.9,
        "odd": torch.tensor([math.nan, math.inf, -math.inf, 0.5, 1.5, -2.5], dtype=dtype),
        "row": normal(4),
        "scalar": torch.tensor(0.1, dtype=torch.float64),
        "image": normal(2, 4, 7, 6),
        "kernel": normal(4, 2, 3, 2),
        "heads": normal(2, 4, 3, 4),
        "keys": normal(2, 4, 4, 4),
        "i": torch.tensor([[-7, 3, 0, 2**40], [5, -2, 3, 9], [1, 1, -8, 4]]),
        "small": torch.tensor([2, -3, 5, 7], dtype=torch.int32),
        "at": torch.tensor([[2, 0], [1, 3]]),
        "rows": torch.tensor([2, 0]),
        "mask": torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 1, 0]], dtype=torch.bool),
    }


def same_arguments(names, *argument_lists):
    """Samples that call each overload itself, with operands by name."""

    def sample(name):
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(aten, packet), overload or "default")
        return lambda t: [
            operator(*(getattr(t, a) if isinstance(a, str) else a for a in arguments)) for arguments in argument_lists
        ]

    return {name if "." in name else f"{name}.default": sample(name) for name in names.split()}


SAMPLES = {
    **same_arguments("abs neg sign relu", ["x"], ["i"]),
    **same_arguments("ceil floor round trunc isnan isinf", ["odd"]),
    **same_arguments("cos cosh sin sinh tanh atan exp expm1 erf silu alias clone", ["x"]),
    **same_arguments("sigmoid", ["x"], ["small"]),
    **same_arguments("acos asin tan", ["unit"]),
    **same_arguments("log log10 log1p log2 sqrt rsqrt reciprocal", ["positive"]),
    **same_arguments("atan2 maximum minimum", ["x", "y"], ["x", "small"]),
    **same_arguments("add.Tensor sub.Tensor mul.Tensor", ["x", "row"], ["x", "small"], ["x", "scalar"], ["i", 3]),
    **same_arguments("add.Scalar sub.Scalar", ["x", 0.3, 2], ["small", 0.5]),
    **same_arguments("mul.Scalar div.Scalar", ["x", 0.3], ["small", 2]),
    **same_arguments("div.Tensor", ["x", "positive"], ["i", "small"]),
    **same_arguments("remainder.Tensor fmod.Tensor", ["x", "positive"], ["i", "small"]),
    **same_arguments("remainder.Scalar fmod.Scalar", ["x", 0.75], ["i", -3]),
    **same_arguments("pow.Tensor_Scalar", ["x", 3.0], ["positive", -0.5], ["positive", -2], ["small", 2]),
    **same_arguments("pow.Tensor_Tensor", ["positive", "y"]),
    **same_arguments("pow.Scalar", [2.5, "x"]),
    **same_arguments("bitwise_not logical_not", ["i"], ["mask"]),
    **same_arguments("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor", ["i", "small"], ["mask", "i"]),
    **same_arguments("bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar", ["i", 6]),
    **same_arguments("logical_and logical_or logical_xor", ["mask", "i"], ["x", "mask"]),
    **same_arguments(
        "eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor",
        ["x", "y"],
        ["i", "small"],
        ["odd", "odd"],
    ),
    **same_arguments(
        "eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar", ["odd", 0.5], ["i", 3], ["small", 2.5]
    ),
    **same_arguments("hardtanh", ["x", -0.5, 0.25]),
    **same_arguments("leaky_relu", ["x", 0.2]),
    **same_arguments("elu", ["x", 1.5, 1.1, 0.7]),
    **same_arguments("clamp", ["x", -0.5, 0.5], ["i", None, 3], ["small", 2.5]),
    **same_arguments("clamp.Tensor", ["x", "y", "positive"]),
    **same_arguments("where.self", ["mask", "x", "small"]),
    "gelu.default": lambda t: [F.gelu(t.x), F.gelu(t.x, approximate="tanh")],
    "div.Tensor_mode": lambda t: [
        torch.div(a, b, rounding_mode=mode)
        for mode in ("floor", "trunc", None)
        for a, b in [(t.i, t.small), (t.x, 0.25)]
    ],
    "_to_copy.default": lambda t: [t.x.to(torch.int32), t.x.bool(), t.small.to(t.x.dtype)],
    **same_arguments("view", ["x", [2, -1]]),
    **same_arguments("unsqueeze", ["x", -1]),
    "squeeze.dims": lambda t: t.x[None, :, None].squeeze((0, 1)),
    **same_arguments("expand", ["row", [2, 3, -1]]),
    **same_arguments("copy", ["x", "small"]),
    **same_arguments("permute", ["image", [0, -1, 1, 2]]),
    **same_arguments("flip", ["image", [1, -1]]),
    **same_arguments("repeat", ["x", [2, 1, 2]]),
    "cat.default": lambda t: [
        torch.cat([t.x, t.mask], -1),
        torch.cat([torch.tensor([]).to(t.x.dtype), t.x], -2),
    ],
    **same_arguments("split_with_sizes", ["x", [1, 3], -1]),
    **same_arguments("slice.Tensor", ["image", 2, -5, 2**63 - 1, 2], ["x", -1, 3, 1]),
    **same_arguments("select.int", ["image", -2, -1]),
    "slice_scatter.default": lambda t: [
        t.x.slice_scatter(t.y[:, :2], 1, 1, None, 2),
        t.x.slice_scatter(t.y[:2], 0, -2),
    ],
    **same_arguments("select_scatter", ["x", "row", 0, -1]),
    **same_arguments("diagonal", ["image", 1, 1, 3]),
    **same_arguments("unfold", ["image", 2, 3, 2]),
    **same_arguments("constant_pad_nd", ["image", [1, -2, 0, 3], 0.5]),
    "full.default": lambda t: torch.full((2, 3), torch.finfo(t.x.dtype).min, dtype=t.x.dtype),
    **same_arguments("full_like", ["x", -math.inf], ["i", 2**40]),
    **same_arguments("scalar_tensor", [0.25]),
    "empty.memory_format": lambda t: torch.empty(3, 4, dtype=t.x.dtype).copy_(t.row),
    "empty_like.default": lambda t: torch.empty_like(t.x).copy_(t.row),
    "arange.start_step": lambda t: [torch.arange(9, 0, -2), torch.arange(0.5, 3, 0.25, dtype=t.x.dtype)],
    "embedding.default": lambda t: F.embedding(t.at, t.keys[0, 0]),
    **same_arguments("index_select", ["image", -2, "rows"]),
    **same_arguments("gather", ["x", -1, "at"]),
    "index.Tensor": lambda t: [t.image[:, t.at, :, t.rows], t.image[:, :, -t.at]],
    "index_put.default": lambda t: [
        t.x.index_put((t.rows,), t.row),
        t.x.index_put((t.rows * 0, t.rows * 0), t.row[:2], accumulate=True),
        t.x.index_put((t.mask,), t.row[0]),
    ],
    **same_arguments("scatter.src scatter_add", ["x", -1, "at", "y"]),
    **same_arguments("scatter.value", ["x", 1, "at", 2.5]),
    **same_arguments("sum.dim_IntList", ["image", [1, -1], True], ["mask", []], ["small", [0]]),
    **same_arguments("mean.dim amax amin", ["image", [1, -1], True], ["x", [0]]),
    **same_arguments("mean prod max min", ["x"]),
    **same_arguments("prod.dim_int max.dim min.dim argmax argmin", ["x", -1, True], ["i", 0]),
    **same_arguments("any", ["mask"]),
    **same_arguments("any.dim", ["mask", 1], ["x", 0, True]),
    **same_arguments("any.dims", ["mask", [1]], ["mask", []]),
    "var.correction": lambda t: [t.image.var((1, 2), keepdim=True), t.x.var(correction=0)],
    **same_arguments("linalg_vector_norm", ["image", 2, [0, 1], True], ["x", 1], ["x", math.inf, [1]]),
    **same_arguments("cumsum", ["x", -1], ["mask", 0]),
    **same_arguments("sort", ["x", 0, True]),
    "sort.stable": lambda t: [t.i.sort(stable=True, descending=down) for down in (False, True)],
    **same_arguments("topk", ["x", 2], ["x", 2, 0, False], ["small", 2, 0, False]),
    **same_arguments("_softmax _log_softmax", ["x", 0, False]),
    "mm.default": lambda t: torch.mm(t.x, t.y.T),
    "bmm.default": lambda t: torch.bmm(t.heads[0], t.keys[0]),
    **same_arguments("matmul", ["heads", "keys"], ["x", "keys"], ["heads", "row"]),
    "linear.default": lambda t: [F.linear(t.heads, t.x, t.row[:3]), F.linear(t.row, t.x)],
    "addmm.default": lambda t: [
        torch.addmm(t.row, t.x, t.keys[0, 0], beta=b, alpha=a) for a, b in [(1, 1), (2, 0.5), (1, 0)]
    ],
    "convolution.default": lambda t: [
        F.conv2d(t.image, t.kernel, t.row, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        F.conv1d(t.image[..., 0], t.kernel[..., 0], padding=1, groups=2),
        F.conv3d(t.image[:, None], t.kernel[:, None], stride=2),
        F.conv_transpose2d(t.image, t.kernel, t.row, stride=2, padding=1, output_padding=(1, 0), groups=2),
    ],
    "scaled_dot_product_attention.default": lambda t: [
        attend(t.heads, t.keys, t.keys.flip(2)),
        attend(t.heads, t.keys, t.keys, is_causal=True, scale=1.0),
        attend(t.heads, t.keys, t.keys, t.mask),
        attend(t.heads, t.keys, t.keys, t.x.masked_fill(~t.mask, -math.inf)),
        attend(t.heads, t.keys[:, :2], t.keys[:, 2:], enable_gqa=True),
    ],
    "native_layer_norm.default": lambda t: [
        F.layer_norm(t.heads, (3, 4), t.x, t.y),
        F.layer_norm(t.x, (4,), eps=0.1),
    ],
    "native_group_norm.default": lambda t: F.group_norm(t.image, 2, t.row, t.x[0]),
    "_native_batch_norm_legit_no_training.default": lambda t: F.batch_norm(
        t.image, t.row, t.positive[0], t.x[1], t.y[1]
    ),
    "_native_batch_norm_legit.no_stats": lambda t: F.instance_norm(t.image, weight=t.row, bias=t.x[0]),
    "max_pool2d_with_indices.default": lambda t: [
        F.max_pool2d(t.image, 2),
        F.max_pool2d(t.image, 3, 2, 1, ceil_mode=True),
        F.max_pool2d(t.image, (2, 3), 1, dilation=2),
    ],
    "avg_pool2d.default": lambda t: [
        F.avg_pool2d(t.image, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(t.image, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(t.image, 2, divisor_override=3),
    ],
    "_adaptive_avg_pool2d.default": lambda t: F.adaptive_avg_pool2d(t.image, (3, 2)),
    "upsample_nearest2d.vec": lambda t: [
        F.interpolate(t.image, (10, 4)),
        F.interpolate(t.image, scale_factor=1.7),
    ],
    "upsample_bilinear2d.vec": lambda t: [
        F.interpolate(t.image, (10, 4), mode="bilinear", align_corners=True),
        F.interpolate(t.image, scale_factor=1.7, mode="bilinear"),
    ],
}


class AllSamples(torch.nn.Module):
    def forward(self, **tensors):
        return {name: sample(SimpleNamespace(**tensors)) for name, sample in SAMPLES.items()}


@functools.cache
def outcomes(dtype):
    """For each sample: torch's outputs, ours, and the operators that went into ours."""
    inputs = operands(getattr(torch, dtype))
    graph, constants = capture.capture(Program(AllSamples(), kwargs=inputs))
    arrays = [as_tensor(x).numpy() for x in [*(constants[w.name] for w in graph.weights), *inputs.values()]]
    with interpreter.exact_types(), jax.default_matmul_precision("highest"):
        lowered = jax.jit(interpreter.as_function(graph)).lower(*arrays)
        ours = iter(zip(lowered.compile({"xla_backend_optimization_level": 0})(*arrays), graph.outputs))
    history = {}
    for node in graph.nodes:
        sources = [history.get(name, set()) for path, name in leaves(node.args) if path.endswith("value")]
        history.update({r.name: {node.operator}.union(*sources) for r in node.results if r})
    found = {}
    for name, result in AllSamples()(**inputs).items():
        expected = [as_tensor(value).numpy() for _, value in leaves(result)]
        actual, values = zip(*(next(ours) for _ in expected))
        found[name] = expected, actual, set().union(*(history.get(value.name, set()) for value in values))
    return found


@pytest.mark.parametrize("operator", interpreter.OPERATORS)
def test_each_mapped_operator_is_reached_by_its_sample(operator):
    assert operator in outcomes("float32")[operator][2]


@pytest.mark.parametrize("dtype", slow_but(TOLERANCE, "float32"))
def test_operators_agree_with_torch(dtype):
    wrong = []
    for operator, (expected, actual, _) in outcomes(dtype).items():
        for index, (theirs, ours) in enumerate(zip(expected, map(numpy.asarray, actual))):
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
                agree = False
            elif theirs.dtype.name in TOLERANCE:
                tolerance = TOLERANCE[theirs.dtype.name]
                agree = numpy.allclose(ours.astype(float), theirs.astype(float), tolerance, tolerance, True)
            else:
                agree = numpy.array_equal(ours, theirs)
            if not agree:
                wrong.append(f"{operator} output {index}")
    assert not wrong
