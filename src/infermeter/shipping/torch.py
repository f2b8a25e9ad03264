"""A torch model: a transformers one as its checkpoint, any other as a `torch.export` program, which needs no source."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from infermeter.core.building.program import Built, build
from infermeter.core.exchange.tensors import is_tensor
from infermeter.core.spec.case import Case
from infermeter.devices.torch_devices import place_named
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import tensor_inputs
from infermeter.runtimes.torch import running as eager
from infermeter.runtimes.torch.quantization import torchao_config
from infermeter.shipping.script import Snippet, literal
from infermeter.shipping.signature import fixed_batch, input_names, widest_first
from infermeter.sources.program import Program
from infermeter.workloads.interface import Job

_SOURCE = """
def load_model():
    torch.set_num_threads(THREADS)
{steps}

    def call_module(arrays, arguments):
        tensors = {{name: torch.tensor(array, device=DEVICE) for name, array in arrays.items()}}
        tensors.update({{name: tensors[name].to(getattr(torch, CAST[name])) for name in CAST.keys() & tensors}})
        with {contexts}:
            return {call}

    def run(arrays):
        outputs = filter(torch.is_tensor, tree_leaves(call_module(arrays, {{}})))
        # NumPy has no bfloat16.
        outputs = [tensor.float() if tensor.dtype == torch.bfloat16 else tensor for tensor in outputs]
        return {{name: tensor.cpu().numpy() for name, tensor in zip(OUTPUTS, outputs)}}

    return {returned}
"""


def _device(built: Built) -> Any:
    """Return the device on which the module has run."""
    tensors = [*built.program.function.parameters(), *filter(torch.is_tensor, tensor_inputs(built.program).values())]
    placed = next((each.device for each in tensors if each.device.type != "cpu"), torch.device("cpu"))
    return place_named(built.case.device) if built.case.device else placed


def trace(built: Built) -> Any:
    """Export a module for as many sizes as it allows. The exported program checks them itself."""
    device = _device(built)
    args, kwargs = eager.move((built.program.args, built.program.kwargs), device)
    program = replace(built.program, function=built.program.function.to(device), args=args, kwargs=kwargs)
    if not all(map(torch.is_tensor, tensor_inputs(program).values())):
        raise Unsupported("torch.export takes tensors, and an input is another kind of array. Convert it first.")
    for each in widest_first(program):
        try:
            with warnings.catch_warnings(), torch.no_grad():
                warnings.simplefilter("ignore")
                exported = _trace(each)
                # Whether it takes the shapes that were measured, which need not be those that were traced.
                exported.module()(*tensor_inputs(program).values())
            return exported
        except Exception as error:
            cause = str(error).strip().split("\n")[0][:300].rstrip(". ")
    raise Unsupported(f"torch.export cannot trace this module: {cause}.")


def _trace(program: Program) -> Any:
    """Trace a program as the ONNX export does, with its dynamic axes left free."""
    from infermeter.runtimes.converters.onnx.export import _trace as traced

    return traced(program, {name: list(axes) for name, axes in program.dynamic_axes.items()})


def _as_program(built: Built, folder: Path) -> tuple[list[str], str, Snippet]:
    """Write a module as a `torch.export` program. Return the lines that load it, its call, and what those need."""
    exported = trace(built)
    # These hold the user's data, and lines and paths of their source.
    exported.example_inputs = tuple(map(torch.zeros_like, exported.example_inputs[0])), {}
    graphs = (each.graph for each in exported.graph_module.modules() if hasattr(each, "graph"))
    for graph in graphs:
        for node in list(graph.nodes):
            node.meta.pop("stack_trace", None)
            # It would hold a tensor to the type that it had without autocast.
            if node.target is torch.ops.aten._assert_tensor_metadata.default:
                graph.erase_node(node)
    torch.export.save(exported, folder / "model.pt2")
    given = set(exported.graph_signature.user_inputs)
    shapes = [list(node.meta["val"].shape) for node in exported.graph.nodes if node.name in given]
    quantized = built.case.is_quantized
    snippet = Snippet(
        imports=("import torchao.quantization  # it has the types of the weights",) * quantized,
        constants={"ORDER": input_names(built.program), **fixed_batch(shapes)},
        packages=("torchao",) * quantized,
    )
    return ['model = torch.export.load(HERE / "model.pt2").module()'], "model(*map(tensors.get, ORDER))", snippet


def _attention_of(config: Any) -> str | dict[str, str]:
    """Return a model's implementation of attention, or that of each of its parts, as `from_pretrained` takes it."""
    parts = {name: getattr(config, name, None) for name in config.sub_configs}
    by_part = {name: part._attn_implementation or "eager" for name, part in parts.items() if part is not None}
    return {"": config._attn_implementation, **by_part} if by_part else str(config._attn_implementation)


def as_checkpoint(job: Job, built: Built, folder: Path) -> tuple[list[str], str, Snippet]:
    """Write a transformers model's checkpoint. Return the lines that load it, its call, and what those need.

    torchao's weights are made again at loading, from the float ones, and come out the same.
    """
    from infermeter.sources.hub.quiet import quietly

    case, model, remote = built.case, built.program.function, built.case.trust_remote_code
    plain = replace(job, case=replace(job.case, quantize=None, memory_format=None), loaded=None)
    with quietly():
        (build(plain, False).program.function if case.quantize or case.memory_format else model).save_pretrained(
            folder / "model"
        )
    automatic = (
        a for a, own in getattr(model.config, "auto_map", {}).items() if own.endswith(f".{type(model).__name__}")
    )
    loading: dict[str, Any] = {"dtype": case.dtype or "float32", "attn_implementation": _attention_of(model.config)}
    loading.update({"trust_remote_code": True} if remote else {})
    loading.update({"device_map": case.device or "cpu"} if case.quantization_config else {})
    constants: dict[str, Any] = {
        "MODEL_CLASS": next(automatic if remote else iter(()), type(model).__name__),
        "LOADING": loading,
        "ARGUMENTS": {name: value for name, value in built.program.kwargs.items() if not is_tensor(value)},
    }
    steps = ['model = getattr(transformers, MODEL_CLASS).from_pretrained(HERE / "model", **LOADING).eval()']
    steps += [] if case.quantization_config else ["model.to(DEVICE)"]
    steps += ["model.to(memory_format=torch.channels_last)"] * bool(case.memory_format)
    if case.quantize:
        linear = ((path, each) for path, each in model.named_modules() if isinstance(each, torch.nn.Linear))
        constants["KEPT_IN_FLOAT"] = [path for path, each in linear if not hasattr(each.weight, "__tensor_flatten__")]
        config, constants["QUANTIZING"] = torchao_config(case.quantize)
        steps += [
            "quantization.quantize_(",
            "    model,",
            f"    quantization.{config}(**QUANTIZING),",
            "    lambda module, path: isinstance(module, torch.nn.Linear) and path not in KEPT_IN_FLOAT,",
            ")",
        ]
    imports = ("import transformers", *["from torchao import quantization"] * bool(case.quantize))
    method = case.quantization_config.get("quant_method")
    packages = ("transformers", *["torchao"] * bool(case.quantize), *(("accelerate", str(method)) if method else ()))
    return steps, "model(**tensors, **{**ARGUMENTS, **arguments})", Snippet("", imports, constants, packages)


def _compiling(case: Case, model: Any) -> tuple[list[str], dict[str, Any]]:
    """Return the lines and constants that compile the model.

    Unlike a measurement on one shape, they let torch compile for any size once it has seen a second.
    """
    options = dict(case.compile_option)
    own = {name: options.pop(name) for name in ("fullgraph", "dynamic") if name in options}
    given = {"backend": case.compile_backend, "mode": case.compile_mode, "options": options}
    constants: dict[str, Any] = {"COMPILING": {**{name: value for name, value in given.items() if value}, **own}}
    if case.compile_target != "blocks":
        return ["model = torch.compile(model, **COMPILING)"], constants
    constants["BLOCKS"] = [path for path, each in model.named_modules() if "forward" in vars(each)]
    steps = [
        "for block in map(model.get_submodule, BLOCKS):",
        "    block.forward = torch.compile(block.forward, **COMPILING)",
    ]
    return steps, constants


def with_global_settings(steps: list[str], case: Case, device_kind: str) -> list[str]:
    """Return the lines that load a model, among those that set torch's inter-op threads and precision as measured."""
    lines = []
    if case.inter_op_threads:
        lines.append(f"torch.set_num_interop_threads({case.inter_op_threads})")
    lines += steps
    if device_kind == "cuda":
        precision = case.matmul_precision or "highest"
        lines.append(f"torch.set_float32_matmul_precision({literal(precision)})")
        lines.append(f"torch.backends.cudnn.allow_tf32 = {precision != 'highest'}")
    return lines


def write(job: Job, built: Built, folder: Path, outputs: list[str]) -> list[Snippet]:
    """Write the model, and return the snippets that load it with the measured settings."""
    case, program, device = built.case, built.program, _device(built)
    steps, call, stored = as_checkpoint(job, built, folder) if job.source == "hub" else _as_program(built, folder)
    steps = with_global_settings(steps, case, device.type)
    types = {
        n: str(v.dtype).removeprefix("torch.") for n, v in zip(input_names(program), tensor_inputs(program).values())
    }
    cast = {name: dtype for name, dtype in types.items() if "float" in dtype}
    constants = {"THREADS": case.threads, "DEVICE": device.type, "CAST": cast, "OUTPUTS": outputs}
    if case.runtime != "torch":
        more, settings = _compiling(case, program.function)
        steps, constants = steps + more, {**constants, **settings}
    autocast = f", torch.autocast(DEVICE, torch.{case.autocast})" if case.autocast else ""
    body = "\n".join(f"    {step}" for step in steps)
    # A transformers model can write its answers with a cache. A compiled one would compile anew for that.
    has_cache = job.source == "hub" and case.runtime == "torch"
    returned = "run, call_module" if has_cache else "run"
    source = _SOURCE.format(steps=body, contexts=f"torch.inference_mode(){autocast}", call=call, returned=returned)
    imports = ("import torch", "from torch.utils._pytree import tree_leaves")
    backend = "Backend(*load_model())" if has_cache else ""
    return [stored, Snippet(source, imports, constants, ("torch",), backend=backend)]
