"""Every option, on every source and command, either takes effect or is refused.

A cell is a command and a subject, such as `generate-hub`. In each cell, each option is planned as a `--vs`, and both
sides make a few calls in real workers. The option took effect if the workers did, computed or reported anything
differently.

Only a usage error counts as a refusal. One that a worker raises may have other causes than the option, such as a
broken worker or a bad example, so it must be listed in `REFUSED_BY_A_WORKER`. An `unsupported` row must be listed in
`UNSUPPORTED`. Any other failure fails the test.

The groups of cells are independent, so `pytest -n 2 tests/core/spec/test_matrix.py` shares them out.
"""

import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import language_models
import numpy
import onnx
import onnx_graphs
import psutil
import pytest
import repositories
import scripted_server
import tiny_models
import tokenizers
import torch
import transformers
from command import slow_but

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.plan import make_plan
from infermeter.core.planning.request import parse_request
from infermeter.core.processes.inspection import check_cases
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import open_pool
from infermeter.core.processes.process import Process
from infermeter.core.processes.workspace import Workspace
from infermeter.core.running.real_inputs import read_data
from infermeter.core.spec import messages, registry
from infermeter.errors import UsageError
from infermeter.sources.declarations import SOURCES
from infermeter.sources.program import Program
from infermeter.workloads.op.listing import list_operators
from infermeter.workloads.op.planning import Selection, plan_operators


@dataclass(frozen=True)
class Example:
    value: object
    #: What both sides get, because this option does nothing without it. `model` replaces the subject's own.
    beside: dict = field(default_factory=dict)


COMPILED = {"runtime": "torch-compile", "compile_backend": "eager"}
ONNX = {"runtime": "onnxruntime"}
DATA = {"data": "data.csv"}
LORA = {"peft": "lora", "peft_option": "target_modules=all-linear"}
FIRST_CORE = min(os.sched_getaffinity(0))
#: The cells whose models take arrays, and no texts.
ON_ARRAYS = "run-factory layers-factory run-live layers-live run-torch_file"
LOCAL_GENERATION = "generate-hub generate-factory generate-live generate-onnx_* generate-genai_folder"
SERVER_SCRIPT = {"log": "requests.log", "key_log": "keys.log", "first": 0.001, "gap": 0.0, "usage": False}


def serve_command(**script):
    return f"{sys.executable} {scripted_server.__file__} '{json.dumps({**SERVER_SCRIPT, **script})}' {{port}}"


#: A valid value for each option. `write_models` and `write_inputs` make the files that are named here.
EXAMPLES = {
    "runtime": Example("onnxruntime"),
    "device": Example("cuda"),
    "dtype": Example("bfloat16"),
    "threads": Example(3),
    "task": Example("feature-extraction"),
    "batch": Example(3),
    "seq": Example(5),
    "decoder_seq": Example(5),
    "choices": Example(3),
    "image_size": Example(24),
    "audio_seconds": Example(1),
    "dim": Example("sequence_length=5"),
    "input": Example("3x2x32"),
    "method": Example("doubled"),
    "checkpoint": Example("checkpoint.pt"),
    "data": Example("data.csv"),
    "column": Example("text=title", DATA),
    "max_inputs": Example(1, DATA),
    "sort_by_length": Example(True, {**DATA, "batch": 2}),
    "pad_to": Example(64, DATA),
    "calibration": Example("calibration.csv", {**DATA, **ONNX, "quantize": "static-int8"}),
    "metric": Example("metric.py:score", DATA),
    "prompt_tokens": Example(7),
    "new_tokens": Example(5),
    "prompts": Example("prompts.txt"),
    "tokenizer": Example("tokenizer.json", {"prompts": "prompts.txt"}),
    "top_k": Example(50),
    "top_p": Example(0.99),
    "temperature": Example(9),
    "seed": Example(1),
    "random_weights": Example(True),
    "revision": Example("v1"),
    "file": Example("small.onnx"),
    "trust_remote_code": Example(True),
    "library": Example("diffusers"),
    "model_arg": Example("rms_norm_eps=0.5"),
    "processor_arg": Example("do_normalize=false"),
    "call_arg": Example("output_hidden_states=true"),
    "generate_arg": Example("max_new_tokens=2"),
    "attention": Example("eager"),
    "peft": Example("lora", {"peft_option": LORA["peft_option"]}),
    "peft_option": Example("r=2", LORA),
    "params": Example("width=16"),
    "matmul_precision": Example("high"),
    "inter_op_threads": Example(3),
    "quantize": Example("dynamic-int8"),
    "keep_float": Example("*down_proj", {"quantize": "dynamic-int8"}),
    "train": Example(True),
    "optimizer": Example("sgd", {"train": True}),
    "command": Example("echo other > commands.log"),
    "prepare": Example("echo prepared > prepared.log"),
    "kv_cache": Example("static"),
    "rate": Example(500),
    "concurrency": Example(2),
    "limit": Example("p95=1s"),
    "batch_wait": Example("1ms", {"batch": 2}),
    "instances": Example(2),
    "url": Example(None),  # `matrix_folder` starts a second server, and puts its address here.
    "serve": Example(serve_command(usage=True)),
    "api": Example("chat"),
    "shared_prefix": Example(5),
    "goodput": Example("ttft=1s"),
    "request_arg": Example("max_tokens=2"),
    "key_from": Example("MATRIX_KEY"),
    "depth": Example("all"),
    "only": Example("*down_proj"),
    "backward": Example(True),
    "direction": Example("backward"),
    "cache": Example("cold"),
    "graph": Example(True),
    "autocast": Example("bfloat16"),
    "memory_format": Example("channels-last"),
    "train_mode": Example(True),
    "device_map": Example("auto"),
    "quantization_config": Example(["quant_method=torchao", "quant_type=Int8WeightOnlyConfig"]),
    "ranks": Example(2),
    "parallel": Example("tensor", {"ranks": 2}),
    "deepspeed_option": Example("enable_cuda_graph=true", {"ranks": 2, "parallel": "deepspeed"}),
    "compile_target": Example("blocks", COMPILED),
    "compile_option": Example("dynamic=true", COMPILED),
    "compile_mode": Example("reduce-overhead", COMPILED),  # Inductor is slow, so only one cell below runs it.
    "compile_backend": Example("eager_noexcept", COMPILED),
    "provider": Example("cuda", ONNX),
    "provider_option": Example("cudnn_conv_algo_search=HEURISTIC", ONNX),
    "optimization": Example("none", ONNX),
    "fusions": Example("transformer", ONNX),
    "session_option": Example("intra_op_num_threads=3", ONNX),
    "io_binding": Example("off", ONNX),
    "streams": Example(2, {"runtime": "openvino", "batch": 2, "threads": 2}),
}

#: Each of these needs a new fork server, which takes seconds. So they are tried together: each has a sign of its own
#: in the worker's process, which `process_signs` reads. Here are each option's value and the sign that it must leave.
PROCESS_EXAMPLES = {
    "env": ("MATRIX_VARIABLE=set", "set"),
    "python": ("./other-python", "other"),
    "git": ("HEAD", "committed"),
    "build": ("touch built", True),
    "cpus": (str(FIRST_CORE), [FIRST_CORE]),
    "numa_node": (0, True),
}

# The keys of the next tables are patterns of cells, and names of options. The first entry that matches counts.
ARRAYS = {"data": "rows.npz"}
#: The examples that replace those above.
OWN_EXAMPLES = {
    ("*-onnx_* *-genai_folder", "runtime"): Example("openvino"),
    ("*-onnx_* *-genai_folder", "kv_cache"): Example("dynamic"),
    ("*-pipeline *-suite ops-live", "runtime"): Example("torch-compile", {"compile_backend": "eager"}),
    ("*-pipeline", "dtype"): Example("float16"),
    ("*-pipeline", "library"): Example("transformers"),
    ("*-pipeline", "call_arg"): Example("eta=0.5"),
    ("*-pipeline", "keep_float"): Example("*linear_1", {"quantize": "dynamic-int8"}),
    ("*-pipeline", "only"): Example("Conv2d"),
    ("*-pipeline", "depth"): Example("all", {"only": "*time_embedding*"}),
    ("*-suite", "params"): Example("N=2"),
    ("*-torch_file", "batch"): Example(3, {"input": "1x2x32"}),
    ("*-torch_file", "seed"): Example(1, {"input": "1x2x32"}),
    ("*-torch_file", "streams"): Example(2, {**EXAMPLES["streams"].beside, "input": "2x2x32"}),
    (ON_ARRAYS, "data"): Example("rows.npz"),
    (ON_ARRAYS, "column"): Example("arg0=other", {"data": "columns.npz", "column": "arg0=first"}),
    (ON_ARRAYS, "max_inputs"): Example(2, ARRAYS),
    (ON_ARRAYS, "sort_by_length"): Example(True, {**ARRAYS, "batch": 2}),
    (ON_ARRAYS, "calibration"): Example("wide.npz", {**ARRAYS, **ONNX, "quantize": "static-int8"}),
    (ON_ARRAYS, "metric"): Example("metric.py:score", ARRAYS),
    ("generate-factory", "checkpoint"): Example("llama.pt"),
    ("generate-factory", "params"): Example("rms_norm_eps=0.5"),
    ("run-factory", "compile_mode"): Example("reduce-overhead", {"runtime": "torch-compile"}),
    ("run-hub", "decoder_seq"): Example(5, {"model": "t5", "random_weights": True}),
    ("run-hub", "choices"): Example(3, {"model": "bert", "random_weights": True, "task": "multiple-choice"}),
    ("run-hub", "image_size"): Example(24, {"model": "resnet", "random_weights": True}),
    ("run-hub", "memory_format"): Example("channels-last", {"model": "resnet", "random_weights": True}),
    ("run-hub", "audio_seconds"): Example(1, {"model": "wav2vec2", "random_weights": True}),
    ("run-hub", "processor_arg"): Example("do_normalize=false", {"model": "llava", "random_weights": True}),
    ("*-hub", "parallel"): Example(
        "tensor", {"ranks": 2, "random_weights": True, "model_arg": "num_key_value_heads=2"}
    ),
    ("*-hub", "revision"): Example("v1", {"model": "matrix/llama", "random_weights": True}),
}

#: Some words of the usage error that a worker raises.
REFUSED_BY_A_WORKER = {
    ("*", "provider_option"): "the cpu provider ignores --provider-option",
    ("run-factory", "compile_mode"): None,
    ("*", "compile_mode"): "--compile-mode is inductor's",
    ("*-onnx_*", "dtype"): "which holds float32",
    ("*-onnx_*", "decoder_seq image_size"): "sets no dimension",
    ("*-onnx_repository", "revision"): "is for Hub models",
    ("*-onnx_repository *-hub", "library"): "gives no model_index.json",
    ("*-torch_file", "method"): "without methods",
    ("*-pipeline", "image_size"): "takes no height",
    ("*-hub", "file"): "ONNX file",
    ("generate-onnx_repository", "file"): "has no file small.onnx",  # the cells of run and layers have a second file
    ("generate-hub", "task"): "does not generate",
    ("generate-* layers-hub", "decoder_seq choices image_size audio_seconds"): "does not apply to",
    ("generate-hub layers-hub", "processor_arg"): "made without a processor",
    ("run-live layers-live", "batch"): "only says how many samples",
    ("ops-live", "batch seq seed params"): "cannot change",
    ("*-suite", "batch seq"): "add has no parameter",
    ("ops-*", "provider"): "does not run on --device cpu",
}

#: Some words of the `unsupported` row.
UNSUPPORTED = {
    ("*", "device provider graph"): "cuda",
    ("generate-*", "calibration"): "cannot be calibrated",
    ("*-genai_folder", "dtype"): "computes in float32",
    ("*-onnx_* *-torch_file run-factory run-live", "fusions"): "match nothing",
    ("*-torch_file *-factory *-live", "streams"): "needs a free batch axis",
    ("*-torch_file *-factory *-live layers-hub", "memory_format"): "no 2D convolution",
    ("*-torch_file", "compile_target"): "no blocks",
    ("*-pipeline run-factory run-live", "generate_arg"): "does not generate",
    (f"*-pipeline {ON_ARRAYS}", "attention"): "is for transformers models",
    ("layers-pipeline", "backward"): "No output depends on a parameter",
    ("ops-*", "autocast"): "needs a torch.nn.Module",
}

#: Why this test cannot see the option's effect, or which test does. The calls must still succeed.
UNSEEN = {
    ("*", "limit batch_wait goodput cache"): "It shows only in times: test_queue, test_serve and test_op.",
    ("*", "metric"): "It acts in the quality pass: test_judging.",
    ("*", "compile_option"): "Nothing reads it back.",
    ("*-hub", "trust_remote_code"): "This model brings no code: test_hub_check.",
    ("run-hub", "compile_target"): "Its blocks share one graph, so the count is the model's: test_adapting.",
    ("*-url *-started *-gguf", "seed"): "It seeds only arrivals and ranges of lengths.",
    ("*-gguf", "top_k top_p temperature column max_inputs"): "llama.cpp logs no requests: generate-url has its client.",
    ("*-gguf", "tokenizer"): "It counts tokens only for a server that does not.",
    (LOCAL_GENERATION, "top_k top_p temperature"): "The outputs are those of a greedy generation: test_decoders.",
    (ON_ARRAYS, "sort_by_length"): "These inputs all have one length.",
}

#: Why the option is only planned. Each of these would start ranks, which takes long, only to end as `unsupported`.
NOT_RUN = {
    ("*", "deepspeed_option"): "DeepSpeed is not among the tests' packages.",
    ("*-factory *-pipeline", "parallel"): "Only a transformers model that we load can be split.",
}

#: No cell can run these examples. The first four need a GPU. `library` is for a pipeline on the Hub, which has no
#: baseline without it.
NEVER_RUN = {"device", "provider", "provider_option", "graph", "deepspeed_option", "library"}

FACTORIES = """
import torch
from transformers import LlamaForCausalLM  # Imported here, it brings torch's compiler into the fork server too.

class Net(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        blocks = [torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Dropout()) for _ in range(2)]
        self.blocks = torch.nn.Sequential(*blocks)
        self.down_proj = torch.nn.Linear(32, width)

    def forward(self, x, output_hidden_states=False):
        hidden = self.blocks(x)
        return (self.down_proj(hidden), hidden) if output_hidden_states else self.down_proj(hidden)

    def doubled(self, x):
        return 2 * self(x)

def module(batch=1, seq=2, width=32):
    return Net(width), torch.randn(batch, seq, 32)

def language_model(rms_norm_eps=1e-6):
    return LlamaForCausalLM.from_pretrained("llama", rms_norm_eps=rms_norm_eps)
"""


@dataclass(frozen=True)
class Subject:
    """What a command measures."""

    model: str
    #: The options that it cannot be measured without.
    options: dict = field(default_factory=dict)
    #: The object that `model` stands for, where it lives in this process.
    live: Program | None = None


def write_models():
    language_models.save_with_tokenizer("llama")
    config = transformers.AutoConfig.from_pretrained("llama", attention_dropout=0.5)
    config.save_pretrained("llama")
    torch.save(transformers.LlamaForCausalLM(config).state_dict(), "llama.pt")
    for name in ("t5", "bert", "resnet", "wav2vec2"):
        tiny_models.save(name, name)
    tiny_models.save_llava("llava")
    # A model in the Hub's cache, with two revisions.
    for layers, revision in enumerate(("main", "v1"), start=1):
        commit = str(layers) * 40
        repositories.write({f"hub/models--matrix--llama/refs/{revision}": commit})
        config.num_hidden_layers = layers
        config.save_pretrained(f"hub/models--matrix--llama/snapshots/{commit}")
    Path("m.py").write_text(FACTORIES)
    module, _ = runpy.run_path("m.py")["module"]()
    torch.save({name: 2 * weight for name, weight in module.state_dict().items()}, "checkpoint.pt")


def write_graph(path, width):
    """Write an ONNX model of token ids, whose nodes are named after modules as the older exporter names them."""
    nodes = [
        onnx.helper.make_node("Gather", ["table", "input_ids"], ["embedded"], "/embeddings/Gather"),
        onnx.helper.make_node("MatMul", ["embedded", "up"], ["hidden"], "/mlp/up_proj/MatMul"),
        onnx.helper.make_node("MatMul", ["hidden", "down"], ["y"], "/mlp/down_proj/MatMul"),
    ]
    inputs = {"input_ids": (onnx_graphs.INT64, ["batch_size", "sequence_length"])}
    up = onnx_graphs.WEIGHT[:, :width]
    onnx_graphs.save(
        path, nodes, inputs, {"y": onnx_graphs.FLOAT}, {"table": onnx_graphs.TABLE, "up": up, "down": up.T}
    )


def write_inputs():
    rows = [f"{'one two ' * count},{'three ' * count}" for count in (1, 9, 2, 8, 3, 7, 4, 6)]
    repositories.write(
        {
            "metric.py": "def score(output, label):\n    return 1.0\n",
            "prompts.txt": "one two three\n",
            "data.csv": "\n".join(["text,title", *rows]),
            "calibration.csv": "text\nfour five\nsix\n",
        }
    )
    first, other = numpy.random.default_rng(0).standard_normal((2, 8, 2, 32), "float32")
    numpy.savez("rows.npz", first)
    numpy.savez("wide.npz", 10 * other)
    numpy.savez("columns.npz", first=first, other=other)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"one": 7, "two": 8, "?": 9}, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")


def commit_files():
    """Commit the folder, and then edit one file, so that a worker shows which of the two it runs in."""
    repositories.commit({"revision.txt": "committed", ".gitignore": "*.log\n"})
    repositories.git("add", "--all")
    repositories.git("commit", "--quiet", "--allow-empty", "--message", "Add the models")
    Path("revision.txt").write_text("edited")


def genai_folder():
    if not Path("genai").exists():
        language_models.build_genai("llama", "genai", "fp32")
    return "genai"


def hub_subject(command, stack):
    return Subject("llama")


def factory_subject(command, stack):
    return Subject("m.py:language_model" if command == "generate" else "m.py:module")


def live_subject(command, stack):
    factories = runpy.run_path("m.py")
    if command == "generate":
        return Subject("live", live=Program(factories["language_model"]()))
    module, inputs = factories["module"]()
    return Subject("live", live=Program(module, (inputs,)))


def onnx_file_subject(command, stack):
    if command == "generate":
        return Subject(f"{genai_folder()}/model.onnx")
    Path("graphs").mkdir(exist_ok=True)
    write_graph("graphs/model.onnx", 24)
    write_graph("graphs/small.onnx", 16)
    return Subject("graphs/model.onnx")


def onnx_repository_subject(command, stack):
    graph = Path(onnx_file_subject(command, stack).model)
    # With its genai config, the folder would be another source.
    without_config = shutil.ignore_patterns("genai_config.json")
    shutil.copytree(graph.parent, f"{command}-repository", ignore=without_config, dirs_exist_ok=True)
    if command == "generate":
        shutil.copy("llama/config.json", f"{command}-repository")
    return Subject(f"{command}-repository", {"file": graph.name})


def genai_folder_subject(command, stack):
    return Subject(genai_folder())


def gguf_subject(command, stack):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on the PATH")
    return Subject(language_models.write_gguf("llama", "m.gguf"))


def torch_file_subject(command, stack):
    module, inputs = runpy.run_path("m.py")["module"](batch=2)
    any_batch = [{0: torch.export.Dim("batch")}]
    torch.export.save(torch.export.export(module.eval(), (inputs,), dynamic_shapes=any_batch), "m.pt2")
    return Subject("m.pt2")


def pipeline_subject(command, stack):
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = diffusers.UNet2DModel(8, layers_per_block=1, norm_num_groups=4, dropout=0.5, **blocks)
    diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler()).save_pretrained("pipeline")
    options = {"call_arg": "num_inference_steps=2"}
    if command == "layers":
        options["only"] = "conv_in|conv_out"  # Compiling each of its layers would take a minute.
    return Subject("pipeline", options)


def url_subject(command, stack):
    return Subject("served", {"url": stack.enter_context(scripted_server.serving(**SERVER_SCRIPT))})


def started_subject(command, stack):
    return Subject("served", {"serve": serve_command()})


def shell_subject(command, stack):
    return Subject("command", {"command": "echo usual > commands.log"})


def suite_subject(command, stack):
    return Subject("add M=1")


#: For each source: the function that makes its subject, and the commands that can measure it.
SUBJECTS = {
    "shell": (shell_subject, ["run"]),
    "url": (url_subject, ["generate"]),
    "started": (started_subject, ["generate"]),
    "gguf": (gguf_subject, ["generate"]),
    "genai_folder": (genai_folder_subject, ["generate"]),
    "onnx_file": (onnx_file_subject, ["run", "generate", "layers"]),
    "onnx_repository": (onnx_repository_subject, ["run", "generate", "layers"]),
    "torch_file": (torch_file_subject, ["run"]),
    "pipeline": (pipeline_subject, ["run", "layers"]),
    "suite": (suite_subject, ["ops"]),
    "factory": (factory_subject, ["run", "generate", "layers"]),
    "live": (live_subject, ["run", "generate", "layers", "ops"]),
    "hub": (hub_subject, ["run", "generate", "layers"]),
}
#: These change a verdict, and not a worker's calls. tests/workloads/check/ shows that they and a kernel's options work.
OF_CHECK = {"domain", "allow_precision"}
WITH_FEWER_COMMANDS = ["shell", "url", "started", "gguf", "genai_folder", "torch_file", "pipeline"]


def look_up(table, cell, option):
    """Return the table's first entry whose patterns match the cell and the option, or None."""
    for (cells, options), entry in table.items():
        if option in options.split() and any(fnmatch(cell, pattern) for pattern in cells.split()):
            return entry
    return None


def last_request():
    """Return the last request that the scripted server got. Its prompt is random, so only the length is kept."""
    if not Path("requests.log").exists():
        return None
    line = Path("requests.log").read_text().splitlines()[-1]
    body = re.sub(r'"(prompt|content)": "[^"]*"', lambda match: str(match[0].count(" ")), line)
    return body, Path("keys.log").read_text().splitlines()[-1]


def process_signs(pid):
    """Return what the operating system shows of each of `PROCESS_EXAMPLES` in a worker."""
    process = psutil.Process(pid)
    folder = Path(process.cwd())
    memory_policies = Path(f"/proc/{pid}/numa_maps")
    return {
        "env": process.environ().get("MATRIX_VARIABLE"),
        "python": process.environ().get("MATRIX_PYTHON"),
        "git": (folder / "revision.txt").read_text(),
        "build": (folder / "built").exists(),
        "cpus": process.cpu_affinity(),
        "numa_node": memory_policies.exists() and " bind:0 " in memory_policies.read_text(),
    }


class Cell:
    """A command on a subject, whose options can be tried one by one."""

    def __init__(self, command, source, subject, pool):
        self.name = f"{command}-{source}"
        self._command = command
        self._subject = subject
        self._pool = pool
        self._baselines = {}
        self._operators = []

    def plan(self, options, changes=()):
        """Plan the command with these options and `--vs` changes, or raise `UsageError`."""
        subject = self._subject
        options = {**subject.options, **options}
        model = options.pop("model", subject.model)
        if self._command == "generate":
            options["new_tokens"] = 4
        if self._command != "ops":
            return make_plan(model, options, changes, self._command, [model] if subject.live else [])
        request = parse_request(options, changes, self._command)
        if subject.live:
            entry = {"name": model, "takes": [], "known": {"tags": []}, "params": {"direction": "forward"}}
            return plan_operators(Selection(live=True), request, lambda case: [entry])
        return plan_operators(Selection(model), request, self._list_operators)

    def _list_operators(self, case):
        if not self._operators:
            self._operators = list_operators(self._pool, case)
        return self._operators

    def plan_example(self, option):
        """Return the plan that compares the option's example with a baseline, or None if that is a usage error."""
        example = look_up(OWN_EXAMPLES, self.name, option) or EXAMPLES[option]
        try:
            return self.plan(example.beside, [{registry.options()[option].name or option: example.value}])
        except UsageError:
            return None

    def _check(self, plan):
        """Make the checks that a command makes before it measures."""
        cases = [case for case in plan.groups[0].cases if repr(case) not in self._baselines]
        if self._subject.live:
            self._pool.check(plan.groups[0].cases)
        else:
            for error in check_cases(self._pool, cases).values():
                raise Failure(error)
        read_data(plan, plan.groups, self._pool)

    def _observe(self, case):
        """Make a few calls of a case, and return all that they show but their times."""
        pool = self._pool
        first, last = pool.scratch / "first", pool.scratch / "last"
        for file in (first, last, *Path().glob("*.log")):
            file.unlink(missing_ok=True)
        pool.forget()
        opened = pool.open(case, fingerprint=True)
        with closing(opened.worker) as worker:
            setup = opened.ready.setup.merged(worker.ask(messages.FirstCall(True, str(first))).setup)
            block = worker.ask(messages.TakeBlock(messages.Wanted(2, None, 1, 0, True))).samples
            setup = setup.merged(worker.ask(messages.Finish(True, str(last))).setup)
            process = process_signs(worker.pid)
        setup.facts.pop("ceilings", None)  # These are measured speeds.
        setup.findings.pop("repeat_is_cheap", None)  # This one depends on times.
        return {
            "facts": setup.facts,
            "used": setup.used,
            "findings": setup.findings,
            # A CPU has no TF32. Where a worker reads that back, the user gets the finding `not_applied`.
            "not_applied": (case.matmul_precision, setup.facts.get("matmul_precision")) == ("high", "highest"),
            "inputs": opened.ready.inputs,
            "load": (block.rate, block.concurrency),
            "parts": sorted(block.parts),
            "outputs": [file.read_bytes() for file in (first, last) if file.exists()],
            "process": process,
            "request": last_request(),
            "commands": [file.read_text() for file in (Path("commands.log"), Path("prepared.log")) if file.exists()],
        }

    def _baseline(self, plan):
        case = plan.groups[0].cases[0]
        if repr(case) not in self._baselines:
            self._baselines[repr(case)] = self._observe(case)
        return self._baselines[repr(case)]

    def check_baseline(self):
        """The plain case must work. It must also look the same twice, or every option would seem to take effect."""
        plan = self.plan({})
        self._check(plan)
        assert self._baseline(plan) == self._observe(plan.groups[0].cases[0]), self.name

    def problem_with(self, option):
        """Try an option. Return what is wrong with the outcome, or None."""
        plan = self.plan_example(option)
        if plan is None or look_up(NOT_RUN, self.name, option):
            return None
        try:
            self._check(plan)
            candidate = self._observe(plan.groups[0].cases[1])
        except UsageError as error:
            words = look_up(REFUSED_BY_A_WORKER, self.name, option)
            return None if words and words in str(error) else f"a worker refused it: {error}"
        except Failure as failure:
            words = look_up(UNSUPPORTED, self.name, option)
            if failure.error.kind == "unsupported" and words and words.lower() in failure.error.message.lower():
                return None
            return f"{failure.error.kind}: {failure.error.message}"
        if look_up(UNSEEN, self.name, option):
            return None
        return "it was ignored" if candidate == self._baseline(plan) else None

    def must_run(self, option):
        """Return whether the option's example has to run here: it is accepted, and no table excuses it."""
        is_excused = any(look_up(table, self.name, option) for table in (REFUSED_BY_A_WORKER, UNSUPPORTED, NOT_RUN))
        return not is_excused and self.plan_example(option) is not None

    def process_options(self):
        """Return those of `PROCESS_EXAMPLES` that planning accepts, with their values."""
        accepted = {}
        for option, (value, _) in PROCESS_EXAMPLES.items():
            with suppress(UsageError):
                self.plan({**accepted, option: value})
                accepted[option] = value
        return accepted

    def check_process_options(self):
        """Each of `PROCESS_EXAMPLES` that is accepted must leave its sign."""
        options = self.process_options()
        if not can_bind_memory():
            options.pop("numa_node", None)
        plan = self.plan(options)
        self._check(plan)
        signs = self._observe(plan.groups[0].cases[0])["process"]
        for option in options:
            assert signs[option] == PROCESS_EXAMPLES[option][1], (self.name, option)


@cache
def can_bind_memory():
    """Return whether a process may be bound to a NUMA node here, which a container may forbid."""
    script = f"from infermeter.core.worker.binding import bind; bind('{FIRST_CORE}', 0)"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode == 0


@pytest.fixture(scope="module")
def matrix_folder(tmp_path_factory):
    """One working folder and one cache for all cells, so that a model is made and exported once."""
    folder = tmp_path_factory.mktemp("matrix")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.chdir(folder)
        patch.setenv("INFERMETER_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_CACHE", str(folder / "hub"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("MATRIX_KEY", "plum-pudding")
        patch.delenv("OPENAI_API_KEY", raising=False)
        write_models()
        write_inputs()
        Path("other-python").write_text(f'#!/bin/sh\nMATRIX_PYTHON=other exec {sys.executable} "$@"\n')
        Path("other-python").chmod(0o755)
        other_url = stack.enter_context(scripted_server.serving(**{**SERVER_SCRIPT, "usage": True}))
        patch.setitem(EXAMPLES, "url", Example(other_url))
        yield


@contextmanager
def open_cells(source, commands):
    """Give the source's cells for these commands. They share their fork servers."""
    with ExitStack() as stack:
        pool = stack.enter_context(open_pool(300))
        cells = []
        for command in commands:
            subject = SUBJECTS[source][0](command, stack)
            if subject.live:
                pool = LivePool(stack.enter_context(closing(Workspace())), {subject.model: subject.live})
            cells.append(Cell(command, source, subject, pool))
        commit_files()
        yield cells


def test_every_option_has_an_example_and_every_source_a_subject():
    assert EXAMPLES.keys() | PROCESS_EXAMPLES.keys() | OF_CHECK == registry.options().keys()
    # A test suite's benchmarks take no case options.
    assert SUBJECTS.keys() == {source.name for source in SOURCES} - {"tests", "kernel"}


def test_every_example_has_to_run_in_some_cell(matrix_folder):
    """An example that is refused everywhere would show nothing."""
    commands = {
        "hub": ["run", "generate", "layers"],
        "factory": ["run"],
        "onnx_repository": ["run"],
        "live": ["ops"],
        "shell": ["run"],
        "started": ["generate"],
        "url": ["generate"],
    }
    running = set()
    for source in commands:
        with open_cells(source, commands[source]) as cells:
            for cell in cells:
                running.update(filter(cell.must_run, EXAMPLES), cell.process_options())
    assert registry.options().keys() - running - OF_CHECK == NEVER_RUN


def groups_of_cells():
    """Return the parameters of the matrix. A source's cells go together, as they share their fork servers."""
    quick = [("shell", ["run"]), ("onnx_file", ["run", "layers"])]
    groups = [pytest.param(source, commands, id=f"{'+'.join(commands)}-{source}") for source, commands in quick]
    for source, (_, commands) in SUBJECTS.items():
        rest = [command for command in commands if command not in dict(quick).get(source, [])]
        if rest:
            groups.append(pytest.param(source, rest, id=f"{'+'.join(rest)}-{source}", marks=pytest.mark.slow))
    return groups


@pytest.mark.parametrize(("source", "commands"), groups_of_cells())
def test_an_option_takes_effect_or_is_refused(matrix_folder, source, commands):
    problems = []
    with open_cells(source, commands) as cells:
        for cell in cells:
            cell.check_baseline()
            for option in EXAMPLES:
                if problem := cell.problem_with(option):
                    problems.append(f"{cell.name} {option}: {problem}")
        for cell in cells:
            cell.check_process_options()
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("source", slow_but(WITH_FEWER_COMMANDS, "shell", "url", "gguf"))
def test_a_command_that_has_no_cell_is_refused(matrix_folder, source):
    others = [command for command in ("run", "generate", "layers") if command not in SUBJECTS[source][1]]
    with open_cells(source, others) as cells:
        for cell in cells:
            with pytest.raises(UsageError):
                cell.plan({})


def crash_workers(monkeypatch, request_type):
    """Kill every worker as it is sent a request of this type."""
    send = Process.send

    def kill_and_send(process, request, descriptors=()):
        if isinstance(request, request_type):
            os.kill(process.pid, signal.SIGKILL)
        send(process, request, descriptors)

    monkeypatch.setattr(Process, "send", kill_and_send)


@pytest.mark.parametrize("request_type", [messages.Check, messages.Prepare, messages.FirstCall])
def test_the_matrix_fails_with_workers_that_crash(matrix_folder, monkeypatch, request_type):
    with open_cells("shell", ["run"]) as (cell,):
        crash_workers(monkeypatch, request_type)
        with pytest.raises(Failure, match="killed by SIGKILL"):
            cell.check_baseline()
        assert cell.problem_with("prepare") == "crash: the worker was killed by SIGKILL"


def test_the_matrix_fails_with_workers_that_cannot_start(matrix_folder, monkeypatch):
    """That is reported as a usage error, because it is usually the fault of `--python`."""
    monkeypatch.setenv("PYTHONHOME", "no-such-folder")
    with open_cells("shell", ["run"]) as (cell,):
        assert "cannot run a worker" in cell.problem_with("prepare")
