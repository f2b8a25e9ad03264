"""The model source for a `.pt2` file of `torch.export`, or a TorchScript file."""

from __future__ import annotations

import time
import warnings
import zipfile
from pathlib import Path

import torch

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.sources import shaped_inputs
from infermeter.sources.program import Loaded, Program


def preload(case: Case) -> None:
    """Import what reading a `.pt2` file needs, so that the import does not count as loading."""
    if case.model.lower().endswith(".pt2"):
        import torch._dynamo
        import torch.export.pt2_archive._package  # noqa: F401


def check(case: Case) -> None:
    """Raise `UsageError` if the file is no saved graph, or if the case's options do not suit its format."""
    path = Path(case.model).expanduser()
    if _is_exported_program(path):
        if case.method:
            raise UsageError(f"{path.name} is one graph, without methods. Leave --method out.")
    elif case.runtime not in (None, "torch", "python"):
        raise UsageError(f"TorchScript runs only on the torch runtime. For {case.runtime}, give a .pt2 file.")
    elif not case.input:
        raise UsageError(f"{path.name} does not tell the shapes of its inputs. Give them, as in --input 1x3x224x224.")
    if case.batch and not case.input and not case.data:
        raise UsageError("--batch sets the first size of each --input. Give those too.")


def load(case: Case) -> Loaded:
    """Load the saved graph as a program, and time that."""
    path = Path(case.model).expanduser()
    is_exported = _is_exported_program(path)
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = _load_exported_program(path) if is_exported else Program(torch.jit.load(path, map_location="cpu"))
    return Loaded(program, time.perf_counter() - start)


def build(case: Case, loaded: Loaded) -> Program:
    """Return the loaded graph with the inputs of `--input`, or else with the example inputs in its file."""
    program: Program = loaded.model
    if case.dtype and not any(weight.is_floating_point() for weight in program.function.parameters()):
        raise UsageError(f"--dtype cannot cast {case.model}, whose weights are constants. Save it in that type.")
    if case.input:
        return shaped_inputs.with_inputs(case, program)
    if not (program.args or program.kwargs):
        raise UsageError(f"{case.model} holds no example of its inputs. Give them, as in --input 1x3x224x224.")
    return program


def _is_exported_program(path: Path) -> bool:
    """Return True for a file of `torch.export` and False for TorchScript. Refuse any other file.

    The archive's contents decide, because `.pt` is used for anything.
    """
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


def _load_exported_program(path: Path) -> Program:
    """Load a file of `torch.export` as a module, with the example inputs that it was saved with."""
    exported = torch.export.load(path)
    module = exported.module()
    # The module's mode was fixed when it was traced, so torch overrides these methods with ones that raise.
    for method_name in ("train", "eval"):
        vars(module).pop(method_name, None)
    args, kwargs = exported.example_inputs or ((), {})
    return Program(module, tuple(args), dict(kwargs))
