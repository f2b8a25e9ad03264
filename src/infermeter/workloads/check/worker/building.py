"""Builds a side as the reference was built: with its constants, its constructor's arguments and its weights."""

from __future__ import annotations

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED
from infermeter.sources import factory
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.source_code import name_in, source_code_of
from infermeter.workloads.check.worker import source
from infermeter.workloads.check.worker.arrays import input_arrays, library_of
from infermeter.workloads.check.worker.files import ProblemFolder
from infermeter.workloads.check.worker.kernel import Kernel, open_place, set_threads, set_up_module
from infermeter.workloads.check.worker.weights import WeightPairing
from infermeter.workloads.interface import Job


class KernelBuilder:
    """Imports one side's file, and builds its kernel as often as that is needed."""

    def __init__(self, job: Job, terms: m.Terms) -> None:
        self._case = job.case
        self._terms = terms
        self._threads = set_threads(job)
        self.folder = ProblemFolder(terms.folder)
        self.blueprint = self.folder.blueprint()
        self._code = source_code_of(job.case.model)
        reference_file = Path(self.blueprint.model.rpartition(":")[0])
        if self._code and reference_file.stem in self._code.packages.values() and reference_file.suffix == ".py":
            # The candidate imports from its problem's file, which must then have the replaced constants too.
            source.import_kernel(replace(job.case, model=self.blueprint.model), self._replace_constant)
        self._module = source.import_kernel(job.case, self._replace_constant)

    def _replace_constant(self, name: str, original: Any) -> Any:
        """Return the value of `--set` for a constant that was copied from the problem. A namesake keeps its own."""
        originals = self.blueprint.original_constants.get(name, ())
        is_copy = any(type(original) is type(value) and original == value for value in originals)
        return source.as_type_of(original, self._case.params[name]) if is_copy else original

    @property
    def builds_anew(self) -> bool:
        """Return whether each `build` gives a new object, as it does not for one that the file has made already."""
        target = factory.function_of(self._case)
        return inspect.isclass(target) or source.is_factory(target, self._case)

    def values_used(self) -> list[Any]:
        """Return the top-level values of the file that the kernel's code refers to."""
        names = self._code.names_used_by(name_in(self._case.model)) if self._code else []
        return [getattr(self._module, name, None) for name in names]

    def build(self) -> tuple[Kernel, WeightPairing]:
        """Return the kernel on its device, and the pairing of its weights. Those are copied if the terms say so."""
        case, blueprint = self._case, self.blueprint
        program = source.build_kernel(case, self.folder.blueprint().init_inputs, case.seed or DEFAULT_SEED)
        if own_arrays := input_arrays((program.args, program.kwargs)):
            library = library_of(own_arrays[0])
        elif case.model == blueprint.model:
            library = blueprint.library
        else:
            library = source.library_used_by(case, program.function, blueprint.library)
        place, device = open_place(blueprint.place, library)
        set_up_module(program.function, case, place, blueprint.evaluates)
        pairing = WeightPairing(program.function, self.folder.weights(), blueprint.learnt_weights)
        if self._terms.copies_weights:
            pairing.copy()
        return Kernel(program.function, case, library, place, device, self._threads), pairing
