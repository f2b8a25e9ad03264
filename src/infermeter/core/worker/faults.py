"""Turns an exception in a worker into the fault that is sent to the controller."""

from __future__ import annotations

import os

from infermeter.core.exchange import protocol
from infermeter.core.spec.messages import Fault
from infermeter.errors import CommandFailed

_MAX_FRAMES = 8
_MAX_MESSAGE_LENGTH = 2000
#: Frames in files that begin like this are the worker's own or the import system's, and help nobody.
_HIDDEN_FRAMES = (os.path.dirname(__file__), "<frozen")


def fault_from(error: BaseException) -> Fault:
    """Return an exception's kind, message and innermost frames. A failed import is reported by its root cause."""
    message = f"{type(error).__name__}: {error}".strip(": ")[:_MAX_MESSAGE_LENGTH]
    root_cause = _root_cause_of_import_error(error)
    if root_cause is not error and str(root_cause) not in message:
        cause_message = f"{type(root_cause).__name__}: {root_cause}"[: _MAX_MESSAGE_LENGTH // 2]
        message = f"{cause_message} (which led to {message})"
        error = root_cause
    # Libraries often wrap the allocator's error in one of their own.
    texts = [message, repr(error.__cause__), repr(error.__context__)]
    kind = "out_of_memory" if any(map(protocol.OUT_OF_MEMORY.search, texts)) else "exception"
    return Fault(kind, message, [] if isinstance(error, CommandFailed) else _innermost_frames(error))


def _root_cause_of_import_error(error: BaseException) -> BaseException:
    """Return what first went wrong behind an `ImportError`, which libraries wrap in a guess of their own.

    Any other exception is returned as it is.
    """
    while isinstance(error, ImportError):
        cause = error.__cause__
        if not cause and not error.__suppress_context__:
            cause = error.__context__
        if not cause:
            break
        error = cause
    return error


def _innermost_frames(error: BaseException) -> list[str]:
    """Return the last frames of an exception's traceback, each as its file, line and function."""
    import traceback

    frames = [
        f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_HIDDEN_FRAMES)
    ]
    return frames[-_MAX_FRAMES:]
