import numpy as np
import pytest

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxscript")
pytest.importorskip("onnxruntime")

from onnx_graphs import cache_in, outputs, start  # noqa: E402

from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import Unsupported  # noqa: E402
from infermeter.runtimes.converters.flat import FlatModule  # noqa: E402
from infermeter.runtimes.converters.onnx import export as onnx_export  # noqa: E402
from infermeter.runtimes.converters.onnx import guards as onnx_guards  # noqa: E402
from infermeter.runtimes.onnxruntime import running as onnxruntime  # noqa: E402
from infermeter.runtimes.runner import tensor_inputs  # noqa: E402
from infermeter.sources.program import Program  # noqa: E402


class Net(torch.nn.Module):
    def __init__(self, after=lambda y: y):
        super().__init__()
        torch.manual_seed(0)
        self.projection = torch.nn.Linear(32, 16)
        self.after = after

    def forward(self, x):
        return self.after(self.projection(x))


def sized(module, batch, seq):
    x = torch.randn(batch, seq, 32)
    return Program(module, kwargs={"x": x}, dynamic_axes={"x": {0: "batch", 1: "seq"}}, identity="net")


def served_by_cache(program, folder, runtime=onnxruntime):
    """Run it and hold it to torch."""
    runner, setup = start(runtime, Case("net"), folder, program)
    with torch.no_grad():
        wanted = FlatModule(program)(*tensor_inputs(program).values())
    got = outputs(runner)
    assert [value.shape for value in got] == [value.shape for value in wanted]
    for ours, theirs in zip(got, wanted):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-4)
    return setup.cached["export"]


def test_one_export_serves_every_size_and_both_runtimes(tmp_path):
    module = Net()
    hits = [served_by_cache(sized(module, *shape), tmp_path) for shape in [(1, 1), (3, 7), (1, 5)]]
    assert hits == [False, True, True]
    (entry,) = cache_in(tmp_path).entries()
    assert (entry.folder / "model.onnx.data").stat().st_size >= module.projection.weight.nbytes
    nodes = onnx.load(entry.folder / "model.onnx").graph.node
    assert any("projection" in p.value for n in nodes for p in n.metadata_props if p.key.endswith("name_scopes"))
    pytest.importorskip("openvino")
    from infermeter.runtimes.openvino import running as openvino

    assert served_by_cache(sized(module, 2, 4), tmp_path, openvino)


def test_a_transformer_is_exported_once(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    module = transformers.BertModel(config)
    hits = []
    for shape in [(1, 8), (3, 5)]:
        inputs = {
            "input_ids": torch.randint(50, shape),
            "attention_mask": torch.ones(shape, dtype=torch.long),
        }
        axes = {name: {0: "batch", 1: "seq"} for name in inputs}
        hits.append(served_by_cache(Program(module, kwargs=inputs, dynamic_axes=axes, identity="bert"), tmp_path))
    assert hits == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "alike", "unlike"),
    [
        (lambda y: y.shape[1] % 4 == 0, (2, 12), (2, 6)),
        (lambda y: y.shape[0] > 1, (5, 3), (1, 8)),
        (lambda y: y.shape[1] == 8, (3, 8), (2, 9)),
    ],
)
def test_a_size_that_takes_another_branch_gets_its_own_export(tmp_path, condition, alike, unlike):
    module = Net(lambda y: y + 1 if condition(y) else y - 1)
    hits = [served_by_cache(sized(module, *shape), tmp_path) for shape in [(2, 8), alike, unlike, unlike]]
    assert hits == [False, True, False, True]


def test_a_failed_dynamic_export_is_tried_once(tmp_path):
    attempts = []

    def needs_real_sizes(y):
        if not isinstance(y.shape[1], int):
            attempts.append(1)
            raise TypeError("not an int")
        return y

    module = Net(needs_real_sizes)
    assert [served_by_cache(sized(module, 2, 3), tmp_path) for _ in range(2)] == [False, True]
    assert len(attempts) == 1


def test_other_weights_are_another_export(tmp_path):
    module = Net()
    served_by_cache(sized(module, 2, 3), tmp_path)
    module.projection.bias.data += 1
    assert not served_by_cache(sized(module, 2, 3), tmp_path)


def test_nested_unused_and_repeated_tensors_keep_their_order(tmp_path):
    class Nested(torch.nn.Module):
        def forward(self, pair, unused, scale):
            total = pair[0] + scale * pair[1]
            return {"total": total, "rest": (None, pair[1], total, total.sum())}

    program = Program(Nested(), ([torch.randn(3), torch.randn(3)],), {"unused": torch.ones(2), "scale": 2})
    assert not served_by_cache(program, tmp_path)
    pytest.importorskip("openvino")
    from infermeter.runtimes.openvino import running as openvino

    assert served_by_cache(program, tmp_path, openvino)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (sized(Net(lambda y: y if y.sum() > 0 else -y), 2, 3), "branches on the values"),
        (sized(Net(torch.special.bessel_j0), 2, 3), "operator .*bessel_j0"),
        (sized(Net(lambda y: None), 2, 3), "holds no tensor"),
        (Program(Net()), "takes no tensor"),
        (Program(len), "plain callable"),
    ],
)
def test_what_cannot_be_exported_says_why(tmp_path, program, words):
    with pytest.raises(Unsupported, match=words) as caught:
        onnx_export.onnx_model(Case("net"), program, cache_in(tmp_path), "onnx")
    assert "\n" not in str(caught.value)


def test_running_out_of_memory_is_not_remembered(tmp_path):
    def exhausted(y):
        raise MemoryError

    with pytest.raises(MemoryError):
        onnx_export.onnx_model(Case("net"), sized(Net(exhausted), 2, 3), cache_in(tmp_path), "onnx")
    assert cache_in(tmp_path).entries() == []


def test_a_guard_that_cannot_be_worked_out_does_not_hold():
    assumed = {"shapes": [["n", ["Mul", 2, "n"]]], "guards": []}
    assert onnx_guards.assumptions_hold(assumed, [[3, 6]])
    assert not onnx_guards.assumptions_hold(assumed, [[3, 7]])
    assert not onnx_guards.assumptions_hold({**assumed, "guards": [["Unknown", "n"]]}, [[3, 6]])


class Counting(Net):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(16))

    def forward(self, x):
        return self.projection(x) + self.calls.add_(1)


def test_state_that_an_export_cannot_keep_is_refused(tmp_path):
    with pytest.raises(Unsupported, match="changes calls in place"):
        start(onnxruntime, Case("net"), tmp_path, Program(Counting(), (torch.randn(2, 32),)))
