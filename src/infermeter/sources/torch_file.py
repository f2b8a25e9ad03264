"""A `.pt2` file of `torch.export`, or a TorchScript file, as a model."""

from __future__ import annotations

import time
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.sources import shaped_inputs
from infermeter.sources.program import Loaded, Program


def preload(case: Case) -> None:
    if case.model.lower().endswith(".pt2"):
        import torch._dynamo
        import torch.export.pt2_archive._package  # noqa: F401 - or its import would count as loading


def _is_exported(path: Path) -> bool:
    """By what it holds, as `.pt` is used for anything."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            names = [f"/{name}" for name in archive.namelist()]
    except (zipfile.BadZipFile, OSError):
        names = []
    if any(name.endswith(("/models/model.json", "/serialized_exported_program.json")) for name in names):
        return True
    if any(name.endswith("/constants.pkl") for name in names):
        return False
    if any("/aotinductor/" in name for name in names):
        raise UsageError(f"{path.name} is compiled by AOTInductor. Load it in a factory, with aoti_load_package.")
    raise UsageError(
        f"{path.name} is neither TorchScript nor an exported program. If it holds weights, name the model's class: "
        f"infermeter run package.module:Class --checkpoint {path.name} --input SHAPE."
    )


def check(case: Case) -> None:
    path = Path(case.model).expanduser()
    if _is_exported(path):
        if case.method:
            raise UsageError(f"{path.name} is one graph, without methods. Leave --method out.")
    elif case.runtime not in (None, "torch", "python"):
        raise UsageError(f"TorchScript runs only on the torch runtime. For {case.runtime}, give a .pt2 file.")
    elif not case.input:
        raise UsageError(f"{path.name} does not tell the shapes of its inputs. Give them, as in --input 1x3x224x224.")
    if case.batch and not case.input and not case.data:
        raise UsageError("--batch sets the first size of each --input. Give those too.")


def _exported(path: Path) -> Program:
    exported = torch.export.load(path)
    module = exported.module()
    for refusing in ("train", "eval"):  # its mode was fixed as it was traced, and these would raise
        vars(module).pop(refusing, None)
    args, kwargs = exported.example_inputs or ((), {})
    return Program(module, tuple(args), dict(kwargs))


def load(case: Case) -> Loaded:
    path = Path(case.model).expanduser()
    is_exported, start = _is_exported(path), time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program: Any = _exported(path) if is_exported else Program(torch.jit.load(path, map_location="cpu"))
    return Loaded(program, time.perf_counter() - start)


def build(case: Case, loaded: Loaded) -> Program:
    program: Program = loaded.model
    if case.dtype and not any(each.is_floating_point() for each in program.function.parameters()):
        raise UsageError(f"--dtype cannot cast {case.model}, whose weights are constants. Save it in that type.")
    if case.input:
        return shaped_inputs.with_inputs(case, program)
    if not (program.args or program.kwargs):
        raise UsageError(f"{case.model} holds no example of its inputs. Give them, as in --input 1x3x224x224.")
    return program
