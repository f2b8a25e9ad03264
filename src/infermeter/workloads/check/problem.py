"""A problem as the controller sees it: its reference at any sizes, and the inputs that candidates are tried on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Error
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.domain import Domain
from infermeter.workloads.check.evidence import VALUE_WORDS
from infermeter.workloads.check.processes import Reference
from infermeter.workloads.check.sizes import Resizing, Size, resized, resizings_to_try, sizes_of

#: An input tells candidates apart if it moves the output by this many times the tolerance.
MIN_CHANGE = 5.0


class Problem:
    """Holds the reference's answers for all the candidates of one group. Making one raises `Failure` if it has none."""

    def __init__(self, pool: Pool, case: Case, folder: Path) -> None:
        self.domain = Domain.of(case.domain)
        self._pool = pool
        self._folder = folder
        self._references: dict[str, Reference] = {}
        #: The reference at the problem's own sizes.
        self.reference = self._reference_for(case)
        try:
            self.outline = self.reference.outline()
            self.own_answer = self.reference.answer(m.OWN)
            if self.own_answer.skipped:
                message = f"The reference fails on its own input: {self.own_answer.skipped}."
                raise Failure(Error("unsupported", message, "reference"))
        except BaseException:
            self.close()
            raise

    def _reference_for(self, case: Case) -> Reference:
        """Return the one reference for this case."""
        key = repr(case)
        if key not in self._references:
            self._references[key] = Reference(self._pool, case, self._folder / str(len(self._references)))
        return self._references[key]

    def reference_at(self, resizing: Resizing) -> Reference:
        """Return the reference at other sizes."""
        return self._reference_for(resized(self.reference.case, self.outline, resizing))

    @contextmanager
    def using(self, reference: Reference) -> Iterator[None]:
        """Use a reference in this block, and free what it holds afterwards, unless it has the problem's own sizes."""
        try:
            yield
        finally:
            if reference is not self.reference:
                reference.set_aside()

    def candidate_at(self, candidate: Case, reference: Reference) -> Case:
        """Return a candidate's case with the sizes of this reference."""
        return replace(candidate, params=reference.case.params, input=reference.case.input)

    @cached_property
    def sizes(self) -> list[Size]:
        """Return the sizes that may be changed."""
        return sizes_of(self.reference.case, self.outline) if self.domain.varies_sizes else []

    def kinds_of_values(self) -> list[str]:
        """Return the kinds of values to try at the problem's own sizes."""
        varies_weights = self.domain.varies_weights and self.outline.has_constant_weights
        return [values for values in VALUE_WORDS if values != m.OTHER_WEIGHTS or varies_weights]

    def other_sizes(self) -> list[list[Resizing]]:
        """Return the other sizes to try. Of each inner list, the first that `usable_values` accepts is used."""
        return resizings_to_try(self.sizes, self.domain.multiple)

    def usable_values(self, reference: Reference) -> str | None:
        """Return the kind of values to try at a reference's sizes. It is None if it fails there, or no shape changed.

        Signed values show the most, as sums of them leave no large mean for a small mistake to hide behind.
        """
        for values in (m.SIGNED, m.OWN):
            if answer := reference.usable_answer(values):
                shapes = answer.shapes, reference.outline().weight_shapes
                return None if shapes == (self.own_answer.shapes, self.outline.weight_shapes) else values
        return None

    def close(self) -> None:
        """End the reference's processes. Its files stay."""
        for reference in self._references.values():
            reference.end_process()
