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
_BY_DIM = dict.fromkeys(("choices", "audio_seconds", "input"), "Use --dim NAME=N.")
_OF_A_CHECKPOINT = ("random_weights", "trust_remote_code")


def is_script(model: str) -> bool:
    """Whether this names the user's own code, as `file.py:function`."""
    return model.rpartition(":")[0].endswith(".py") or model.endswith(".py")


def is_dotted(model: str) -> bool:
    """Whether this names an attribute of a module, as `package.module:Class`."""
    return (
        bool(re.fullmatch(r"(?!\d)\w+(\.\w+)*:(?!\d)\w+(\.\w+)*", model))
        and not is_script(model)
        and not os.path.exists(model)
    )


def is_code(model: str) -> bool:
    return is_script(model) or (is_dotted(model) and not model.lower().endswith((".onnx", ".gguf")))


def _holds(folder: str, file: str) -> bool:
    return os.path.isfile(os.path.join(os.path.expanduser(folder), file))


def _only_generates(case: Case) -> str | None:
    if case.workload not in ("generate", "serve"):
        return f"{case.model} can only generate text. Use infermeter generate."
    return _needs_onnx(case) if case.workload == "generate" else None


def _needs_onnx(case: Case) -> str | None:
    if case.workload == "generate" and case.runtime != "onnxruntime":
        return f"Only onnxruntime can generate with {case.model}. Leave --runtime out."
    if case.runtime in ("python", *TORCH):
        return f"The {case.runtime} runtime cannot run an .onnx file. Use onnxruntime or openvino."
    return None


def _is_torch_file(case: Case) -> bool:
    path = os.path.expanduser(case.model)
    is_local = os.path.isdir(os.path.dirname(path) or ".") and not os.path.isdir(path)
    return is_local and path.lower().endswith((".pt2", ".pt", ".pth", ".ts", ".jit", ".torchscript", ".ckpt"))


def _against_a_graph(case: Case) -> str | None:
    if case.workload != "call":
        return f"{case.model} is one graph, which only infermeter run can call. Name the model's class instead."
    if case.train_mode or case.device_map or (case.quantize and case.runtime in (None, *TORCH)):
        return f"{case.model} is a graph that torch cannot change. Leave --train-mode, --device-map or --quantize out."
    return None


def _against_a_pipeline(case: Case) -> str | None:
    if case.workload not in ("call", "layers") or case.runtime not in (None, *TORCH):
        return "A pipeline runs on torch or torch-compile, under run or layers. Change the command."
    if case.revision and os.path.isdir(os.path.expanduser(case.model)):
        return f"--revision is for Hub models, and {case.model} is a folder. Leave it out."
    return f"{case.model} is a diffusers pipeline. Leave --library out." if case.library == "transformers" else None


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


HUB_MODEL = _HubSource(
    "hub", "infermeter.sources.hub", "torch", claims=lambda case: True, shares_load=True,
    remedies={
        "params": "For its config use --model-arg.", "method": "Use --generate-arg, or infermeter generate.",
        "input": "Use --batch, --seq or --image-size.",
        "dim": "Use --batch, --seq or --image-size. For a repository of ONNX files, add --file.",
    },
)  # fmt: skip
#: An object in the user's own process. Nothing claims it: the Python API says that it has one.
LIVE = Source(
    "live", "infermeter.sources.factory",
    refusal="{name} cannot change a live object.", remedy="Pass file.py:factory instead.",
)  # fmt: skip
SOURCES = (
    Source(
        "suite", "infermeter.workloads.op.worker.source", "torch",
        claims=lambda case: case.workload == "op",
        refusal="{flag} is an option of a model.", remedy="Add --from MODEL, or leave it out.",
    ),
    Source("tests", "infermeter.workloads.pytest_suite.worker.suite", claims=lambda case: case.workload == "pytest"),
    Source(
        "shell", "", claims=lambda case: bool(case.command),
        refusal="{flag} does not go with --command.", remedy="Put it into the command.",
    ),
    Source(
        "started", "", claims=lambda case: bool(case.serve), workload="serve", external=True,
        refusal="{flag} does not go with --serve.", remedy="Put it into the command.",
    ),
    Source(
        "url", "", claims=lambda case: bool(case.url), workload="serve", external=True,
        refusal="{flag} does not apply to a server that runs already.",
    ),
    Source(
        "factory", "infermeter.sources.factory", claims=lambda case: is_code(case.model), ignores=_OF_A_CHECKPOINT,
        refusal="{flag} does not reach a factory.", remedy="Pass it with --set {name}=VALUE.",
    ),
    _GenaiFolderSource(
        "genai_folder", "infermeter.sources.onnx.genai_folder", "genai",
        claims=lambda case: _holds(case.model, GENAI_CONFIG),
        runtime="onnxruntime", objection=_only_generates,
        refusal="{flag} does not apply to a genai folder.", remedy=f"Build it so, or edit its {GENAI_CONFIG}.",
        ignores=("trust_remote_code",),
    ),
    Source(
        "onnx_file", "infermeter.sources.onnx.file", "onnx", claims=lambda case: case.model.lower().endswith(".onnx"),
        runtime="onnxruntime", objection=_needs_onnx, remedies=_BY_DIM,
        refusal="{flag} does not apply to an .onnx file.", remedy="Leave it out, or name the original model.",
    ),
    Source(
        "torch_file", "infermeter.sources.torch_file", "torch", claims=_is_torch_file, objection=_against_a_graph,
        refusal="{flag} does not apply to a saved graph.", remedy="Leave it out, or name the model's class.",
        remedies=dict.fromkeys(("seq", "image_size", "dim"), "Use --input."),
    ),
    Source(
        "gguf", "", claims=lambda case: case.model.lower().endswith(".gguf"), workload="serve",
        objection=_only_generates,
    ),
    Source(
        "pipeline", "infermeter.sources.pipeline", "torch,diffusers", shares_load=True, objection=_against_a_pipeline,
        claims=lambda case: case.library == "diffusers" or _holds(case.model, PIPELINE_INDEX),
        refusal="{flag} does not apply to a pipeline.", remedy="Give --batch, --image-size or --call-arg.",
        ignores=("trust_remote_code",),
    ),
    _OnnxRepositorySource(
        "onnx_repository", "infermeter.sources.onnx.file", "onnx",
        claims=lambda case: case.file not in (None, "none"),
        like="onnx_file",
        runtime="onnxruntime", objection=_needs_onnx, remedies=_BY_DIM,
        refusal="{flag} does not apply to an .onnx file.", remedy="Leave it out, or name the original model.",
    ),
    HUB_MODEL,
    LIVE,
)  # fmt: skip
