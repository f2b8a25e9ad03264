"""The built-in model sources, and how a model's name picks one."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from infermeter.core.spec.options import TORCH
from infermeter.core.spec.parts import Runtime, Source

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

GENAI_CONFIG = "genai_config.json"
PIPELINE_INDEX = "model_index.json"
_ONNX_REMEDIES = dict.fromkeys(("choices", "audio_seconds", "input"), "Use --dim NAME=N.")
_CHECKPOINT_OPTIONS = ("random_weights", "trust_remote_code")
_TORCH_FILE_SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".jit", ".torchscript", ".ckpt")


def is_script(model: str) -> bool:
    """Return whether a model's name points to a Python file, as `file.py` or `file.py:function`."""
    return model.rpartition(":")[0].endswith(".py") or model.endswith(".py")


def is_dotted(model: str) -> bool:
    """Return whether a model's name is an attribute of an importable module, as `package.module:Class`."""
    if not re.fullmatch(r"(?!\d)\w+(\.\w+)*:(?!\d)\w+(\.\w+)*", model):
        return False
    return not is_script(model) and not os.path.exists(model)


def is_code(model: str) -> bool:
    """Return whether a model's name points to the user's Python code, in a file or in an importable module."""
    return is_script(model) or (is_dotted(model) and not model.lower().endswith((".onnx", ".gguf")))


def is_hub_id(model: str) -> bool:
    """Return whether a model's name has the form of a Hub id, as `name` or `owner/name`."""
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model))


def _has_file(folder: str, file: str) -> bool:
    """Return whether a folder, which may begin with `~`, holds a file of this name."""
    return os.path.isfile(os.path.join(os.path.expanduser(folder), file))


def _generation_only_error(case: Case) -> str | None:
    """Return why a model that can only generate text cannot take a case's workload or runtime; or None."""
    if case.workload == "serve":
        return None
    if case.workload == "generate":
        return _onnx_runtime_error(case)
    return f"{case.model} can only generate text. Use infermeter generate."


def _onnx_runtime_error(case: Case) -> str | None:
    """Return why a case's runtime cannot run its ONNX model, with the remedy; or None."""
    if case.workload == "generate" and case.runtime != "onnxruntime":
        return f"Only onnxruntime can generate with {case.model}. Leave --runtime out."
    if case.runtime in ("python", *TORCH):
        return f"The {case.runtime} runtime cannot run an .onnx file. Use onnxruntime or openvino."
    return None


def _is_torch_file(case: Case) -> bool:
    """Return whether a case's model is the path of a file that torch saved, which need not exist."""
    path = os.path.expanduser(case.model)
    is_local = os.path.isdir(os.path.dirname(path) or ".") and not os.path.isdir(path)
    return is_local and path.lower().endswith(_TORCH_FILE_SUFFIXES)


def _saved_graph_error(case: Case) -> str | None:
    """Return why a graph that torch saved cannot take a case's workload or options, with the remedy; or None."""
    if case.workload != "call":
        return f"{case.model} is one graph, which only infermeter run can call. Name the model's class instead."
    if case.train_mode or case.device_map or (case.quantize and case.runtime in (None, *TORCH)):
        return f"{case.model} is a graph that torch cannot change. Leave --train-mode, --device-map or --quantize out."
    return None


def _pipeline_error(case: Case) -> str | None:
    """Return why a diffusers pipeline cannot take a case's workload, runtime or options, with the remedy; or None."""
    if case.workload not in ("call", "layers") or case.runtime not in (None, *TORCH):
        return "A pipeline runs on torch or torch-compile, under run or layers. Change the command."
    if case.revision and os.path.isdir(os.path.expanduser(case.model)):
        return f"--revision is for Hub models, and {case.model} is a folder. Leave it out."
    if case.library == "transformers":
        return f"{case.model} is a diffusers pipeline. Leave --library out."
    return None


class _HubSource(Source):
    """A model on the Hub or in a folder, which may turn out to hold only ONNX files."""

    def options_from_files(self, case: Case) -> dict[str, str]:
        """Return the `--file` to run, if the repository has only ONNX files."""
        from infermeter.sources.onnx.repository import usual_file

        return usual_file(case)


class _OnnxRepositorySource(Source):
    """One ONNX file of a Hub repository or a folder."""

    def localize(self, case: Case) -> Case:
        """Download the file if need be, and return the case of that local file."""
        from infermeter.sources.onnx.repository import as_local

        return as_local(case)


class _GenaiFolderSource(Source):
    """A folder that onnxruntime-genai's builder wrote."""

    def decoder_on(self, runtime: Runtime) -> str:
        """Return the decoder that uses onnxruntime-genai's own generator."""
        return "infermeter.runtimes.onnxruntime.genai_decoding"


class _KernelSource(Source):
    """A reference or a candidate of `check`."""

    def imports_of(self, case: Case) -> tuple[str, ...]:
        """Return the frameworks that the kernel's file imports."""
        from infermeter.workloads.check.source_code import preloaded_frameworks

        return preloaded_frameworks(case)


HUB_MODEL = _HubSource(
    "hub",
    module="infermeter.sources.hub",
    extra="torch",
    claims=lambda case: True,
    shares_load=True,
    remedies={
        "params": "For its config use --model-arg.",
        "method": "Use --generate-arg, or infermeter generate.",
        "input": "Use --batch, --seq or --image-size.",
        "dim": "Use --batch, --seq or --image-size. For a repository of ONNX files, add --file.",
    },
)
#: The source of an object in the user's own process. It claims no model: the Python API says when it has one.
LIVE = Source(
    "live",
    module="infermeter.sources.factory",
    refusal="{name} cannot change a live object.",
    remedy="Pass file.py:factory instead.",
)
#: A model belongs to the first of these that claims it.
SOURCES = (
    Source(
        "suite",
        module="infermeter.workloads.op.worker.source",
        extra="torch",
        claims=lambda case: case.workload == "op",
        refusal="{flag} is an option of a model.",
        remedy="Add --from MODEL, or leave it out.",
    ),
    _KernelSource(
        "kernel", module="infermeter.workloads.check.worker.source", claims=lambda case: case.workload == "check"
    ),
    Source(
        "tests", module="infermeter.workloads.pytest_suite.worker.suite", claims=lambda case: case.workload == "pytest"
    ),
    Source(
        "shell",
        module="",
        claims=lambda case: bool(case.command),
        refusal="{flag} does not go with --command.",
        remedy="Put it into the command.",
    ),
    Source(
        "started",
        module="",
        claims=lambda case: bool(case.serve),
        workload="serve",
        external=True,
        refusal="{flag} does not go with --serve.",
        remedy="Put it into the command.",
    ),
    Source(
        "url",
        module="",
        claims=lambda case: bool(case.url),
        workload="serve",
        external=True,
        refusal="{flag} does not apply to a server that runs already.",
    ),
    Source(
        "factory",
        module="infermeter.sources.factory",
        claims=lambda case: is_code(case.model),
        ignores=_CHECKPOINT_OPTIONS,
        refusal="{flag} does not reach a factory.",
        remedy="Pass it with --set {name}=VALUE.",
    ),
    _GenaiFolderSource(
        "genai_folder",
        module="infermeter.sources.onnx.genai_folder",
        extra="genai",
        claims=lambda case: _has_file(case.model, GENAI_CONFIG),
        runtime="onnxruntime",
        objection=_generation_only_error,
        refusal="{flag} does not apply to a genai folder.",
        remedy=f"Build it so, or edit its {GENAI_CONFIG}.",
        ignores=("trust_remote_code",),
    ),
    Source(
        "onnx_file",
        module="infermeter.sources.onnx.file",
        extra="onnx",
        claims=lambda case: case.model.lower().endswith(".onnx"),
        runtime="onnxruntime",
        objection=_onnx_runtime_error,
        remedies=_ONNX_REMEDIES,
        refusal="{flag} does not apply to an .onnx file.",
        remedy="Leave it out, or name the original model.",
    ),
    Source(
        "torch_file",
        module="infermeter.sources.torch_file",
        extra="torch",
        claims=_is_torch_file,
        objection=_saved_graph_error,
        refusal="{flag} does not apply to a saved graph.",
        remedy="Leave it out, or name the model's class.",
        remedies=dict.fromkeys(("seq", "image_size", "dim"), "Use --input."),
    ),
    Source(
        "gguf",
        module="",
        claims=lambda case: case.model.lower().endswith(".gguf"),
        workload="serve",
        objection=_generation_only_error,
    ),
    Source(
        "pipeline",
        module="infermeter.sources.pipeline",
        extra="torch,diffusers",
        shares_load=True,
        objection=_pipeline_error,
        claims=lambda case: case.library == "diffusers" or _has_file(case.model, PIPELINE_INDEX),
        refusal="{flag} does not apply to a pipeline.",
        remedy="Give --batch, --image-size or --call-arg.",
        ignores=("trust_remote_code",),
    ),
    _OnnxRepositorySource(
        "onnx_repository",
        module="infermeter.sources.onnx.file",
        extra="onnx",
        claims=lambda case: case.file not in (None, "none"),
        like="onnx_file",
        runtime="onnxruntime",
        objection=_onnx_runtime_error,
        remedies=_ONNX_REMEDIES,
        refusal="{flag} does not apply to an .onnx file.",
        remedy="Leave it out, or name the original model.",
    ),
    HUB_MODEL,
    LIVE,
)
