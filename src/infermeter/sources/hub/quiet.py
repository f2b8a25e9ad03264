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

_THREAD_JOIN_SECONDS = 5
_MAX_SUMMARY_CHARACTERS = 240


@contextmanager
def quietly(xet: bool = False) -> Iterator[None]:
    """Silence the logs, warnings and progress bars of transformers and the Hub client, and wait for their threads.

    The Xet download client is turned off. With `xet` it stays as the user has it, and the process must not fork after.
    """
    loggers = (transformers.logging, huggingface_hub.utils.logging)
    levels = [logger.get_verbosity() for logger in loggers]
    had_progress_bars = transformers.logging.is_progress_bar_enabled()
    monitor_interval = tqdm.tqdm.monitor_interval
    xet_was_disabled = huggingface_hub.constants.HF_HUB_DISABLE_XET
    threads_before = set(threading.enumerate())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in loggers:
            logger.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # Even a hidden bar starts a monitor thread, and the Xet client keeps a pool of native ones.
        tqdm.tqdm.monitor_interval = 0
        huggingface_hub.constants.HF_HUB_DISABLE_XET = xet_was_disabled or not xet
        try:
            yield
        finally:
            # `from_pretrained` shuts its readers down without waiting for them.
            for thread in set(threading.enumerate()) - threads_before:
                thread.join(_THREAD_JOIN_SECONDS)
            tqdm.tqdm.monitor_interval = monitor_interval
            huggingface_hub.constants.HF_HUB_DISABLE_XET = xet_was_disabled
            if had_progress_bars:
                transformers.logging.enable_progress_bar()
            for logger, level in zip(loggers, levels):
                logger.set_verbosity(level)


def short_message(error: BaseException, sentences: int = 1) -> str:
    """Return the first sentences of a library's error message, on one line and cut short enough to quote."""
    text = " ".join(str(error).split()) or type(error).__name__
    summary = ". ".join(text.split(". ")[:sentences])
    return summary[:_MAX_SUMMARY_CHARACTERS].rstrip(".") + "."
