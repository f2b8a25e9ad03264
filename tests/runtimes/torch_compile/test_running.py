"""What `torch.compile` did not do is never shown as done."""

import itertools

import pytest
import torch
import transformers

from infermeter.core.spec.case import Case
from infermeter.errors import Unsupported
from infermeter.runtimes.torch_compile import decoding as decoder
from infermeter.runtimes.torch_compile import fallbacks
from infermeter.runtimes.torch_compile import running as compiled
from infermeter.sources.program import Program
from infermeter.workloads.generate.worker.loop import prepare_decoder

PROMPT = torch.arange(60, 65).view(1, 5)


@pytest.fixture(autouse=True)
def fresh_compiler(folder):
    yield
    torch._dynamo.reset()


def mistral(window):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MistralConfig(vocab_size=200, num_hidden_layers=1, sliding_window=window, **sizes)
    config.initializer_range = 0.3
    torch.manual_seed(0)
    return Program(transformers.AutoModelForCausalLM.from_config(config).eval(), kwargs={"input_ids": PROMPT})


@pytest.mark.parametrize("window", [64, pytest.param(8, marks=pytest.mark.slow)])
def test_the_steps_of_a_sliding_window_stay_compiled(window):
    tokens = {}
    for runtime in ("torch", "torch-compile"):
        case = Case("m", "generate", runtime=runtime, new_tokens=14, compile_backend="eager")
        prepared = prepare_decoder(decoder.start(case, mistral(window)), 14)
        runner = prepared.runner
        with runner.context():
            runner.call()
            first = runner.review("first_call")
            tokens[runtime] = prepared.evidence()["tokens"].tolist()
    assert first.facts["graphs"] <= (1 if window == 64 else 5)
    assert not runner.review("timed").findings
    assert tokens["torch"] == tokens["torch-compile"]


def test_a_compiler_that_gave_up_is_told(monkeypatch):
    monkeypatch.setattr(torch._dynamo.config, "recompile_limit", 2)
    sizes = itertools.count(2)
    size = torch.compiler.disable(lambda: torch.ones(next(sizes)))
    case = Case("m", runtime="torch-compile", compile_backend="eager")
    runner = compiled.start(case, Program(lambda: size().sin() + 1))
    for _ in range(5):
        runner.call()
    runner.review("warmup")
    assert "gave up" in runner.review("timed").findings["not_compiled"]


@pytest.mark.parametrize(
    ("device", "recorded", "skips", "told"),
    [
        ("cpu", False, 0, "no CUDA graphs on cpu"),
        ("cuda:0", False, 0, "recorded no CUDA graph"),
        ("cuda:0", True, 2, "left 2 part(s)"),
        ("cuda:0", True, 0, None),
    ],
)
def test_cuda_graphs_that_were_asked_for_and_not_used_are_told(monkeypatch, device, recorded, skips, told):
    before = fallbacks.running_totals()
    monkeypatch.setitem(torch._dynamo.utils.counters["inductor"], "cudagraph_skips", before["cuda_graph_skips"] + skips)
    if recorded:
        monkeypatch.setattr(fallbacks, "_has_recorded_cuda_graph", lambda device: True)
    found = fallbacks.findings(Case("m", compile_mode="reduce-overhead"), device, before)
    assert told in found["not_applied"] if told else not found


def test_a_dynamic_cache_is_not_fed_through_cuda_graphs(monkeypatch):
    monkeypatch.setattr("infermeter.devices.device.HOST.uuid", "GPU-0")
    options = {"runtime": "torch-compile", "compile_mode": "reduce-overhead", "kv_cache": "dynamic", "new_tokens": 2}
    with pytest.raises(Unsupported, match="writes over"):
        decoder.start(Case("m", "generate", **options), mistral(64))


def test_blocks_in_cuda_graphs_share_one_step(monkeypatch):
    events = []
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: events.append("step"))
    monkeypatch.setattr(compiled, "compiler", lambda *_: lambda forward: lambda x: events.append("block"))
    case = Case("m", runtime="torch-compile", compile_mode="reduce-overhead", compile_target="blocks")
    model = compiled.target_compiler(case)(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.ReLU()))
    model(model(None))
    assert events == ["step", "block", "block"] * 2
