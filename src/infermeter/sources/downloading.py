"""Downloads a model's weights in a thread, so that the worker can report progress meanwhile."""

from __future__ import annotations

import importlib
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Downloaded, Task
from infermeter.sources.interface import Downloads, Source, load_source

_REPORT_INTERVAL_SECONDS = 0.25
#: The unit of `st_blocks`.
_STAT_BLOCK_BYTES = 512


def _cached_bytes(model: str) -> int:
    """Return how many bytes of a model are in the Hub's cache, unfinished files included."""
    cache = importlib.import_module("huggingface_hub.constants").HF_HUB_CACHE
    total = 0
    for file in Path(cache, f"models--{model.replace('/', '--')}", "blobs").glob("*"):
        with suppress(OSError):
            stat = file.stat()
            # An unfinished file may have holes, which count in its size but take no blocks.
            total += min(stat.st_size, _STAT_BLOCK_BYTES * stat.st_blocks)
    return total


class _Download:
    """The download of one model's weights, which starts in a background thread when this is created."""

    def __init__(self, source: str, case: Case) -> None:
        self._model = case.model
        self._bytes_at_start = _cached_bytes(case.model)
        self._expected_sizes: list[int] = []
        self._future: Future[None] = ThreadPoolExecutor(1).submit(self._fetch, load_source(source), case)

    def _fetch(self, source: Source, case: Case) -> None:
        """Have the source download the case's weights, if it is one that downloads any."""
        if isinstance(source, Downloads):
            source.download(case, self._expected_sizes.append)

    def progress(self) -> Downloaded:
        """Wait briefly for the download to end, and return how far it has come. Raise its error if it failed."""
        finished = bool(wait([self._future], _REPORT_INTERVAL_SECONDS).done)
        if finished:
            self._future.result()
        downloaded_bytes = max(0, _cached_bytes(self._model) - self._bytes_at_start)
        return Downloaded(downloaded_bytes, sum(self._expected_sizes), finished)


#: The downloads that this process has started, by model and revision.
_downloads: dict[tuple[str, str | None], _Download] = {}


def progress(task: Task) -> Downloaded:
    """Return how far the download of a task's model has come. The first call starts the download."""
    key = task.case.model, task.case.revision
    if key not in _downloads:
        _downloads[key] = _Download(task.source, task.case)
    return _downloads[key].progress()
