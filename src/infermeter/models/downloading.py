"""A download that goes on in a thread, while the worker answers how far it has come.

A source that downloads has `download(case, expect)`, which tells `expect` of each size that it learns.
"""

from __future__ import annotations

import importlib
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from infermeter import models
from infermeter.spec.case import Case
from infermeter.spec.messages import Downloaded, Task

_ANSWER_SECONDS = 0.25


def _stored(model: str) -> int:
    """Bytes of the model in the Hub's cache, unfinished files included. Those may have holes."""
    cache, total = importlib.import_module("huggingface_hub.constants").HF_HUB_CACHE, 0
    for file in Path(cache, f"models--{model.replace('/', '--')}", "blobs").glob("*"):
        with suppress(OSError):
            stat = file.stat()
            total += min(stat.st_size, 512 * stat.st_blocks)
    return total


class _Download:
    def __init__(self, source: str, case: Case) -> None:
        self._model, self._before, self._sizes = case.model, _stored(case.model), list[int]()
        fetch = getattr(models.source(source), "download", lambda case, expect: None)
        self._end: Future[None] = ThreadPoolExecutor(1).submit(fetch, case, self._sizes.append)

    def progress(self) -> Downloaded:
        if finished := bool(wait([self._end], _ANSWER_SECONDS).done):
            self._end.result()
        return Downloaded(max(0, _stored(self._model) - self._before), sum(self._sizes), finished)


_begun: dict[tuple[str, str | None], _Download] = {}


def progress(task: Task) -> Downloaded:
    """The first call begins it."""
    key = task.case.model, task.case.revision
    if key not in _begun:
        _begun[key] = _Download(task.source, task.case)
    return _begun[key].progress()
