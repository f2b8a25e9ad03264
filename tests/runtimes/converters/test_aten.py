"""Whole architectures through capture and the interpreter."""

import numpy
import pytest

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
transformers = pytest.importorskip("transformers")

import tiny_models  # noqa: E402

from infermeter.core.exchange.tensors import as_tensor  # noqa: E402
from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import Unsupported  # noqa: E402
from infermeter.runtimes.converters.aten import capture, interpreter  # noqa: E402
from infermeter.runtimes.converters.flat import FlatModule  # noqa: E402
from infermeter.runtimes.runner import tensor_inputs  # noqa: E402
from infermeter.sources import hub  # noqa: E402
from infermeter.sources.program import Program  # noqa: E402


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def interpret(program):
    graph, constants = capture.capture(program)
    stored = {**capture.named_weights(program), **constants}
    tensors = [*(stored[weight.name] for weight in graph.weights), *tensor_inputs(program).values()]
    arrays = [as_tensor(tensor).numpy() for tensor in tensors]
    with interpreter.exact_types(), jax.default_matmul_precision("highest"):
        lowered = jax.jit(interpreter.as_function(graph)).lower(*arrays)
        return jax.device_get(lowered.compile({"xla_backend_optimization_level": 0})(*arrays))


def assert_matches_torch(program):
    with torch.no_grad():
        expected = FlatModule(program)(*tensor_inputs(program).values())
    actual = interpret(program)
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected):
        numpy.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roberta", "gpt2", "llama", "t5", "vit", "resnet", "whisper", "wav2vec2"])
def test_architecture_matches_torch(name, tmp_path):
    case = Case(tiny_models.save(name, tmp_path), batch=2, random_weights=True)
    assert_matches_torch(hub.build(case, hub.load(case)))


def test_transformer_encoder_matches_torch():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    assert_matches_torch(Program(encoder, (torch.randn(2, 5, 16),), {"src_key_padding_mask": padding}))


def test_tied_weights_are_one_argument():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    graph, constants = capture.capture(Program(model, (torch.tensor([1, 4]),)))
    assert [weight.name for weight in graph.weights] == ["weight.0"]
    assert not constants


def test_one_tensor_given_twice_stays_two_inputs():
    x = torch.ones(2)
    graph, _ = capture.capture(Program(Calls(torch.mul), (x, x)))
    assert graph.nodes[0].args == [{"value": value.name} for value in graph.inputs]


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (lambda x: x.lgamma() + x.digamma(), r"aten\.digamma\.default, aten\.lgamma\.default"),
        (lambda x: x[x > 0], "depends on the data"),
        (lambda x: x.add_(1), "in place"),
        (lambda x: torch.nn.functional.max_pool2d(x, 2, return_indices=True), "max_pool2d_with_indices"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_cannot_be_converted_is_named(function, told):
    with pytest.raises(Unsupported, match=told):
        interpret(Program(Calls(function), (torch.randn(1, 4, 4),)))


INDEXING = {
    "embedding": lambda x, index: torch.nn.functional.embedding(index, x),
    "index_select": lambda x, index: x.index_select(0, index),
    "gather": lambda x, index: x.gather(0, index[:, None]),
    "index": lambda x, index: x[index],
    "index_put": lambda x, index: x.index_put((index,), x[:2]),
    "scatter": lambda x, index: x.scatter(0, index[:, None], 1.0),
    "scatter_add": lambda x, index: x.scatter_add(0, index[:, None], x),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_for_which_torch_raises_gives_nan(name):
    # Only a subscript may count from the end.
    lowest = -4 if name in ("index", "index_put") else 0
    for position in (lowest - 1, 4):
        program = Program(Calls(INDEXING[name]), (torch.randn(4, 3), torch.tensor([1, position])))
        with pytest.raises((IndexError, RuntimeError)):
            program.bound()()
        assert numpy.isnan(interpret(program)[0]).any()
    assert_matches_torch(Program(Calls(INDEXING[name]), (torch.randn(4, 3), torch.tensor([lowest, 3]))))
