"""The controller's handles on the untimed processes of a check: the reference's, and a candidate's.

Each set of sizes gets fresh processes, so that a trial is just what the same `--set` on the command line gives.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Reply, Request, Task
from infermeter.core.spec.record import Error
from infermeter.devices.cpu import host
from infermeter.errors import UsageError
from infermeter.workloads.check.messages import FRESH, OWN, Answer, AnswerInput, LoadReference, Outline

#: A larger file of an input and its answer is deleted after use, and made again for the next candidate.
_MAX_KEPT_FILE_BYTES = 64 << 20


class UntimedProcess:
    """A fresh process for one case. Every error of it is raised as a `Failure`."""

    def __init__(self, pool: Pool, case: Case) -> None:
        recipe = pool.recipe(case)
        self._task = recipe.task
        self._process = pool.forks.fresh(recipe.environment, recipe.model())

    def ask(self, make_request: Callable[[Task], Request[Reply]]) -> Reply:
        """Return the reply to the request that is made from the case's task."""
        request = make_request(self._task)
        try:
            return self._process.ask(request)
        except UsageError as error:
            raise Failure(Error("unsupported", str(error), request.phase)) from None

    def close(self) -> None:
        """End the process."""
        self._process.close()


class Reference:
    """The reference at one set of sizes. It writes inputs and its answers into a folder, for candidates to read."""

    def __init__(self, pool: Pool, case: Case, folder: Path) -> None:
        self.case = case
        self.folder = folder
        #: The shapes of its inputs as text, once it has answered any.
        self.input_shapes = ""
        self._pool = pool
        self._process: UntimedProcess | None = None
        self._outline: Outline | None = None
        #: The answers whose files exist, and those of them that include the output's sensitivity.
        self._answers: dict[str, Answer] = {}
        self._with_sensitivity: set[str] = set()

    def outline(self) -> Outline:
        """Return what the reference is like, or raise `Failure` if it cannot be built."""
        if not self._outline:
            self._running_process()
        assert self._outline
        return self._outline

    def _running_process(self) -> UntimedProcess:
        """Return the process that holds the reference, which is started if there is none."""
        if not self._process:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._process = UntimedProcess(self._pool, self.case)
            self._outline = self.ask(lambda task: LoadReference(task, str(self.folder), host.free_memory()))
        return self._process

    def ask(self, make_request: Callable[[Task], Request[Reply]]) -> Reply:
        """Return the reference's reply to a request. After a `Failure`, the next request gets a new process."""
        try:
            return self._running_process().ask(make_request)
        except Failure:
            self.end_process()
            raise

    def answer(self, values: str, with_sensitivity: bool = False) -> Answer:
        """Return the answer on an input with this kind of values, and have its file in the folder."""
        # These two are used over and over, with no chance to ask for the sensitivity later.
        with_sensitivity = with_sensitivity or values in (OWN, FRESH)
        if values not in self._answers or (with_sensitivity and not self.knows_sensitivity(values)):
            self._answers[values] = self.ask(lambda task: AnswerInput(task, values, with_sensitivity))
            self.input_shapes = self._answers[values].shapes or self.input_shapes
            if with_sensitivity:
                self._with_sensitivity.add(values)
        return self._answers[values]

    def usable_answer(self, values: str) -> Answer | None:
        """Return the answer on an input with this kind of values, or None if the reference itself fails on it."""
        try:
            answer = self.answer(values)
        except Failure as failure:
            answer = self._answers[values] = Answer(failure.error.message, has_failed=True)
        return None if answer.skipped else answer

    def knows_sensitivity(self, values: str) -> bool:
        """Return whether the file for these values says how much the output moves when the input is rounded."""
        return values in self._with_sensitivity

    def release(self, values: str) -> None:
        """Delete the file for these values if it is large, unless the timing needs it."""
        answer = self._answers.get(values)
        if answer and answer.file_bytes > _MAX_KEPT_FILE_BYTES and values not in (OWN, FRESH):
            (self.folder / values).unlink()
            del self._answers[values]
            self._with_sensitivity.discard(values)

    def set_aside(self) -> None:
        """End the process. If the folder is large, delete it too, to be made again if it is needed."""
        self.end_process()
        if sum(file.stat().st_size for file in self.folder.glob("*")) > _MAX_KEPT_FILE_BYTES:
            shutil.rmtree(self.folder)
            self._answers.clear()
            self._with_sensitivity.clear()

    def end_process(self) -> None:
        """End the reference's process. Its files stay."""
        if self._process:
            self._process.close()
            self._process = None
