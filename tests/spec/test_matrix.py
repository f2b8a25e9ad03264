"""Every option, on every source and command, either takes effect or is refused.

Each cell is planned as a `--vs`, and both sides are taken through their first call in real workers. The option took
effect if anything differs that a worker told or computed. What a case merely repeats of its options does not count.
"""

import json
import re
import shutil
import sys
from contextlib import ExitStack, closing
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import language_models
import onnx_graphs
import pytest
import scripted_server
import transformers
from command import slow_but
from scripted_server import serving

from infermeter.engine.measuring.workers import Failure
from infermeter.engine.planning.operators import Selection, plan_operators
from infermeter.engine.planning.plan import make_plan
from infermeter.engine.planning.request import parse_request
from infermeter.engine.processes.inspection import check_cases, list_operators
from infermeter.engine.processes.live import LivePool
from infermeter.engine.processes.pool import open_pool
from infermeter.engine.processes.workspace import Workspace
from infermeter.engine.running.real_inputs import read_data
from infermeter.errors import UsageError
from infermeter.models import Program
from infermeter.spec import messages, registry
from infermeter.spec.sources import SOURCES

_COMPILED, _ORT = {"runtime": "torch-compile", "compile_backend": "eager"}, {"runtime": "onnxruntime"}
_DATA = {"data": "texts.txt"}
#: For each option a value, and what both sides need beside it. A value that is wrong shows that it is looked at.
EXAMPLES = {
    "runtime": "python", "device": "cuda:99", "dtype": "bfloat16", "threads": 1, "task": "feature-extraction",
    "batch": 3, "seq": 5, "decoder_seq": 5, "choices": 3, "image_size": 16, "audio_seconds": 1, "dim": "other=2",
    "prompt_tokens": 7, "new_tokens": 5, "prompts": "prompts.txt", "tokenizer": "./absent",
    "top_k": 50, "top_p": 0.99, "temperature": 9, "seed": 1, "random_weights": True, "revision": "v1",
    "trust_remote_code": True, "library": "diffusers", "model_arg": "rms_norm_eps=0.5", "processor_arg": "size=2",
    "call_arg": "absent=1", "generate_arg": "max_new_tokens=2", "attention": "eager", "peft": "lora",
    "peft_option": ("absent=1", {"peft": "lora"}), "params": "absent=1", "env": "A=b", "python": "./absent",
    "git": "absent", "cpus": "0", "numa_node": 99, "matmul_precision": "high", "inter_op_threads": 3,
    "quantize": "dynamic-int8", "train": True, "optimizer": ("sgd", {"train": True}), "kv_cache": "static",
    "url": "http://127.0.0.1:1/v1", "api": "chat", "concurrency": 2, "rate": 500, "goodput": "ttft=1s",
    "request_arg": "max_tokens=2", "command": "false", "prepare": "false", "build": ("false", {"git": "absent"}),
    "key_from": "ABSENT", "depth": 1, "only": "absent", "backward": True, "direction": "backward", "cache": "cold",
    "graph": True, "autocast": "bfloat16", "train_mode": True, "device_map": "absent",
    "quantization_config": "quant_method=absent", "ranks": 2, "parallel": ("deepspeed", {"ranks": 2}),
    "deepspeed_option": "absent=1", "compile_target": ("blocks", _COMPILED), "compile_option": ("absent=1", _COMPILED),
    "compile_mode": ("max-autotune", _COMPILED), "compile_backend": ("absent", {"runtime": "torch-compile"}),
    "provider": ("absent", _ORT), "provider_option": ("absent=1", _ORT), "optimization": ("none", _ORT),
    "session_option": ("absent=1", _ORT), "io_binding": ("off", _ORT),
    "data": "absent.txt", "column": ("text=absent", _DATA), "max_inputs": (1, _DATA), "pad_to": (64, _DATA),
    "sort_by_length": (True, {**_DATA, "batch": 2}), "metric": ("absent.py:score", _DATA),
    "calibration": ("absent.txt", {**_DATA, **_ORT, "quantize": "static-int8"}),
    "input": "3x32", "method": "absent", "checkpoint": "absent.pt", "file": "absent",
    "fusions": ("transformer", _ORT), "streams": (2, {"runtime": "openvino", "batch": 2}),
    "memory_format": "channels-last", "instances": 2,
    "batch_wait": ("1ms", {"batch": 2}), "limit": "p95=1s", "serve": "false {port}", "shared_prefix": 5,
    "keep_float": ("absent", {**_ORT, "quantize": "dynamic-int8"}),
}  # fmt: skip
#: By source, where the usual example is what it has anyway. A saved graph's own inputs need no seed.
OWN_EXAMPLES = {
    "genai_folder": {"kv_cache": "dynamic"},
    "onnx_file": {"kv_cache": "dynamic"},
    "pipeline": {"library": "transformers"},
    "torch_file": {"seed": (1, {"input": "2x32"})},
}
_DRAWING, _OF_THE_CLIENT = ("top_k", "top_p", "temperature"), ("url", "seed", "goodput")
#: By pattern of cells, the options whose effect this test cannot see. Each comment says why, or names their test.
UNSEEN = {
    "*": ("limit", "batch_wait"),  # these show only in times: the tests of queues
    "*-url": _OF_THE_CLIENT,  # the tests of servers
    "*-started": _OF_THE_CLIENT,
    "*-gguf": (*_OF_THE_CLIENT, *_DRAWING, "max_inputs"),  # llama.cpp logs no requests; generate-url has that client
    # The outputs that a worker gives are those of a greedy generation: test_decoders
    **{f"generate-{source}": _DRAWING for source in ("factory", "genai_folder", "onnx_*", "hub", "live")},
    "*-hub": ("trust_remote_code", "compile_target"),  # test_hub_check has a model with code; test_adapting
    "run-live": ("batch",),  # it says how many samples the inputs hold, for the throughput
    "layers-live": ("batch",),
    "layers-onnx_*": ("depth",),  # this graph has one level
    "ops-*": ("cache",),  # it shows only in times: test_op
}
_LOGGED = '\'{"log": "requests"}\''
FACTORIES = """
import torch, transformers

def module(batch=1, seq=2):
    layers = [torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Dropout()) for _ in range(2)]
    return torch.nn.Sequential(torch.nn.Sequential(*layers), torch.nn.Linear(32, 32)), torch.randn(batch, seq, 32)

def language_model():
    return transformers.AutoModelForCausalLM.from_pretrained("{model}")
"""
CELLS = [
    f"{command}-{source.name}"
    for command in ("run", "generate", "layers")
    for source in SOURCES
    if source.name not in ("suite", "tests")
]
CELLS += ["ops-suite", "ops-live"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = language_models.save_with_tokenizer(tmp_path_factory.mktemp("llama"))
    config = transformers.AutoConfig.from_pretrained(folder, attention_dropout=0.5)
    config.save_pretrained(folder)
    return folder


def subject(source, command, model, stack):
    """The model's name, the options that it needs, and the live objects."""
    Path("prompts.txt").write_text("one two three\n")
    Path("texts.txt").write_text("".join("one two " * count + "\n" for count in (1, 9, 2, 8, 3, 7, 4, 6)))
    Path("m.py").write_text(FACTORIES.format(model=model))
    generates = command == "generate"
    options = {"new_tokens": 4} if generates else {}
    if source == "live":
        scope = {}
        exec(Path("m.py").read_text(), scope)
        module, inputs = (scope["language_model"](), None) if generates else scope["module"]()
        return "live", options, {"live": Program(module, () if generates else (inputs,))}
    if source == "url" and generates:
        options["url"] = stack.enter_context(serving(log="requests"))
    makers = {
        "hub": lambda: model,
        "url": lambda: "served",
        "started": lambda: (
            options.update(serve=f"{sys.executable} {scripted_server.__file__} {_LOGGED} {{port}}") or "served"
        ),
        "shell": lambda: options.update(command="true") or "command",
        "suite": lambda: "add M=1",
        "factory": lambda: "m.py:language_model" if generates else "m.py:module",
        "onnx_file": lambda: f"{makers['genai_folder']()}/model.onnx" if generates else onnx_graphs.encoder(Path()),
        "genai_folder": lambda: language_models.build_genai(model, "genai", "fp32") and "genai",
        "gguf": lambda: language_models.write_gguf(model, "m.gguf"),
        "pipeline": _pipeline,
        "torch_file": _exported,
        "onnx_repository": lambda: options.update(file=Path(file := makers["onnx_file"]()).name) or Path(file).parent,
    }
    return str(makers[source]()), {"url": "http://127.0.0.1:1/v1", **options} if source == "url" else options, {}


def _exported():
    import torch

    torch.export.save(torch.export.export(torch.nn.Linear(32, 32), (torch.randn(2, 32),)), "m.pt2")
    return "m.pt2"


def _pipeline():
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = diffusers.UNet2DModel(8, layers_per_block=1, norm_num_groups=4, dropout=0.5, **blocks)
    diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler()).save_pretrained("pipe")
    return "pipe"


def observed(pool, case):
    """All that a worker tells of a case, but for its times."""
    isolated = not isinstance(pool, LivePool)
    check_cases(pool, [case]) if isolated else pool.check([case])
    pool.keep([case])
    opened, files = pool.open(case, fingerprint=True), [pool.scratch / name for name in ("first", "late")]
    with closing(opened.worker) as worker:
        setup = opened.ready.setup.merged(worker.ask(messages.FirstCall(True, str(files[0]))).setup)
        block = worker.ask(messages.TakeBlock(messages.Wanted(2, None, 1, 0, True))).samples
        setup = setup.merged(worker.ask(messages.Finish(True, str(files[1]))).setup)
    outputs = [file.read_bytes() for file in files if file.exists()]
    facts = {name: fact for name, fact in setup.facts.items() if name != "ceilings"}
    # A CPU has no TF32. That is read back, and the user gets the finding `not_applied`.
    facts["not_applied"] = case.matmul_precision and facts.get("matmul_precision") == "highest"
    sent = Path("requests").read_text().splitlines()[-1:] if Path("requests").exists() else []
    request = [re.sub(r'"(prompt|content)": "[^"]*"', lambda found: str(found[0].count(" ")), line) for line in sent]
    for file in files:
        file.unlink(missing_ok=True)
    pool.forget()
    process = pool.recipe(case).environment if isolated else None
    return (
        json.dumps(
            [facts, setup.used, block.rate, block.concurrency, sorted(block.parts), setup.findings, request],
            default=str,
        ),
        outputs,
        process,
    )


def test_every_option_has_an_example():
    assert EXAMPLES.keys() == registry.options().keys()


@pytest.mark.parametrize(
    "cell", slow_but(CELLS, "run-onnx_file", "generate-url", "run-url", "run-shell", "layers-gguf")
)
def test_an_option_takes_effect_or_is_refused(cell, model, folder):
    command, source = cell.split("-")
    if source == "gguf" and not shutil.which("llama-server"):
        pytest.skip("llama-server is not on the PATH")
    with ExitStack() as stack:
        name, needed, live = subject(source, command, model, stack)
        pool = (
            LivePool(stack.enter_context(closing(Workspace())), live) if live else stack.enter_context(open_pool(300))
        )
        seen, ignored, examples = {}, [], {**EXAMPLES, **OWN_EXAMPLES.get(source, {})}
        unseen = {option for pattern, options in UNSEEN.items() if fnmatch(cell, pattern) for option in options}
        for option, declared in registry.options().items():
            value, beside = examples[option] if isinstance(examples[option], tuple) else (examples[option], {})
            options, change = {**needed, **beside}, {declared.name or option: value}
            if option in unseen:
                continue
            try:
                if command == "ops":
                    entries = [{"name": "live", "takes": [], "known": {"tags": []}, "params": {"direction": "forward"}}]
                    lister = (lambda case, entries=entries: entries) if live else partial(list_operators, pool)
                    selection = Selection(None if live else name, live=bool(live))
                    plan = plan_operators(selection, parse_request(options, [change], command), lister)
                else:
                    plan = make_plan(name, options, [change], command, live)
                base, changed = plan.groups[0].cases
                read_data(plan, plan.groups, pool)
                after = observed(pool, changed)
            except (UsageError, Failure):
                continue
            key = json.dumps(base.given())
            seen[key] = seen.get(key) or observed(pool, base)
            ignored += [option] * (after == seen[key])
    assert ignored == []
