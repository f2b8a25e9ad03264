"""Keeps transformers and the Hub client from printing, and from leaving threads in a process that forks."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import huggingface_hub.constants
import huggingface_hub.utils
import tqdm  # type: ignore[import-untyped]
import transformers

_JOIN_SECONDS = 5
_LONGEST = 240


@contextmanager
def quietly(xet: bool = False) -> Iterator[None]:
    """With `xet`, that client is left as the user has it, and the process must not fork afterwards."""
    logs = (transformers.logging, huggingface_hub.utils.logging)
    levels = [log.get_verbosity() for log in logs]
    bars = transformers.logging.is_progress_bar_enabled()
    monitor, no_xet = tqdm.tqdm.monitor_interval, huggingface_hub.constants.HF_HUB_DISABLE_XET
    threads = set(threading.enumerate())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for log in logs:
            log.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # Even a hidden bar starts a monitor thread, and the Xet client keeps a pool of native ones.
        tqdm.tqdm.monitor_interval = 0
        huggingface_hub.constants.HF_HUB_DISABLE_XET = no_xet or not xet
        try:
            yield
        finally:
            # `from_pretrained` shuts its readers down without waiting for them.
            for thread in set(threading.enumerate()) - threads:
                thread.join(_JOIN_SECONDS)
            tqdm.tqdm.monitor_interval, huggingface_hub.constants.HF_HUB_DISABLE_XET = monitor, no_xet
            if bars:
                transformers.logging.enable_progress_bar()
            for log, level in zip(logs, levels):
                log.set_verbosity(level)


def gist(error: BaseException, sentences: int = 1) -> str:
    """A library's message, cut to fit in one line of ours."""
    text = " ".join(str(error).split()) or type(error).__name__
    return ". ".join(text.split(". ")[:sentences])[:_LONGEST].rstrip(".") + "."
