"""Writing the user's files."""

from __future__ import annotations

import os
from pathlib import Path

from infermeter.errors import UsageError
from infermeter.formats import feature, losses, writer
from infermeter.spec.effort import View
from infermeter.spec.record import Record


def _fills_folder(path: Path, format: str) -> bool:
    return os.path.isdir(path) and bool(feature(format, "files"))


def check_writable(path: Path, format: str = "") -> None:
    """Fail now, and not after the measuring."""
    if _fills_folder(path, format) and os.access(path, os.W_OK):
        return
    if not os.path.isdir(path.parent):
        raise UsageError(f"{path} cannot be written: there is no folder {path.parent}. Create it, or give another -o.")
    existed = os.path.lexists(path)
    try:
        if not path.is_fifo():  # opening one would wait for its reader, and closing would end that
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666))
        if not existed:
            path.unlink()
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Give another -o.") from None


def save(record: Record, format: str, path: Path, view: View) -> list[str]:
    """It gives what the user must be told of what the format cannot hold, and raises `OSError` if it cannot write."""
    if _fills_folder(path, format):
        for name, text in feature(format, "files")(record, format, view).items():
            (path / name).parent.mkdir(exist_ok=True)
            _write(path / name, text)
        return [loss for loss in losses(format, record) if "-o FOLDER" not in loss]
    _write(path, writer(format, view, lambda: path.read_text(errors="replace") if path.is_file() else "")(record))
    return losses(format, record)


def _write(path: Path, content: str | bytes) -> None:
    """A file that is there already stays whole if the write fails."""
    data = content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
    if path.is_symlink() or (path.exists() and not path.is_file()) or not os.access(path.parent, os.W_OK):
        path.write_bytes(data)
        return
    draft = path.with_name(f".{os.urandom(4).hex()}.part")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
