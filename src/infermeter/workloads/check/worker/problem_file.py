"""The reference as its file defines it: the model, the inputs that it makes, and the numbers that may be its sizes."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError
from infermeter.sources import factory, shaped_inputs
from infermeter.sources.program import Inputs, Program, is_module
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.check.source_code import GET_INIT_INPUTS, GET_INPUTS, name_in, source_code_of
from infermeter.workloads.check.worker import source
from infermeter.workloads.op.decorator import parameters_of


class ProblemFile:
    """An imported reference, with the values of `--set` in place of its constants."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.seed = case.seed or DEFAULT_SEED
        #: The values that the file gave each constant that was replaced.
        self.original_constants: dict[str, list[Any]] = {}
        self._module = source.import_kernel(case, self._replace_constant)
        self._target = factory.function_of(case)
        self._is_factory = source.is_factory(self._target, case)
        #: Whether it is in KernelBench's layout.
        self.has_layout = hasattr(self._module, GET_INPUTS) and not self._is_factory
        self.init_inputs: list[Any] | None = None
        if self.has_layout:
            seed_everything(self.seed)
            self.init_inputs = list(getattr(self._module, GET_INIT_INPUTS, list)())
        elif not (self._is_factory or case.input):
            raise UsageError(
                f"{name_in(case.model)} has no inputs. Define {GET_INPUTS}() in its file, or give --input SHAPE."
            )

    def _replace_constant(self, name: str, original: Any) -> Any:
        """Note a constant's own value, and return that of `--set`."""
        if isinstance(original, (int, float, str, tuple, list)):
            self.original_constants.setdefault(name, []).append(original)
        return source.as_type_of(original, self._case.params[name])

    def build(self, seed_offset: int = 0) -> Any:
        """Return the reference's model or function, with its seeded weights."""
        return source.build_kernel(self._case, self.init_inputs, self.seed + seed_offset).function

    def make_inputs(self, function: Any, seed: int) -> Inputs:
        """Return the inputs that the problem makes with this seed. `function` is the model that they are for."""
        seed_everything(seed)
        if self._case.input:
            program = shaped_inputs.with_inputs(replace(self._case, seed=seed), Program(function))
        elif self._is_factory:
            program = source.build_kernel(self._case, None, seed)
        else:
            inputs = getattr(self._module, GET_INPUTS)()
            program = Program(function, tuple(inputs) if isinstance(inputs, (list, tuple)) else (inputs,))
        return program.args, program.kwargs

    def evaluates(self, function: Any) -> bool:
        """Return whether modules are put into evaluation mode.

        KernelBench leaves them in training mode, and kernels for it follow that. With dropout, nothing could match.
        """
        if not self.has_layout or not is_module(function):
            return True
        rates = [
            getattr(layer, "p" if "Dropout" in type(layer).__name__ else "dropout", 0) for layer in function.modules()
        ]
        return any(isinstance(rate, float) and rate > 0 for rate in rates)

    def sizes(self) -> tuple[dict[str, Any], list[str]]:
        """Return the constants and parameters that may be sizes, and the names of those that shape the model."""
        name = name_in(self._case.model)
        of_model = self._constants_used_by(name)
        of_inputs = {}
        if self.has_layout:
            of_model.update(self._constants_used_by(GET_INIT_INPUTS))
            if not self._case.input:
                of_inputs = self._constants_used_by(GET_INPUTS)
        elif self._is_factory or inspect.isclass(self._target):
            defaults, _ = parameters_of(self._target)
            of_model.update({**defaults, **source.keywords_for(self._target, self._case, self.seed)})
            of_model.pop("seed", None)
        sizes = {name: value for name, value in {**of_inputs, **of_model}.items() if _is_size(value)}
        return sizes, [name for name in of_model if "batch" not in name]

    def _constants_used_by(self, definition: str) -> dict[str, Any]:
        """Return the constants that a definition depends on, without those that are derived from others."""
        code = source_code_of(self._case.model)
        if not code:
            return {}
        constants = {}
        for name in code.names_used_by(definition):
            is_derived = any(used in code.constants for used in code.names_used_by(name)[1:])
            if name in code.constants and (name in self._case.params or not is_derived):
                constants[name] = getattr(self._module, name, None)
        return constants


def _is_size(value: Any) -> bool:
    """Return whether a value is a whole number, or a tuple or list of them."""
    entries = value if isinstance(value, (tuple, list)) else [value]
    return bool(entries) and all(type(entry) is int for entry in entries)
