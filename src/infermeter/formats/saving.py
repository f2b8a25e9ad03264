"""Writing the user's files."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import View
from infermeter.errors import UsageError
from infermeter.formats import feature, losses, native, stored, writer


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


def check_loses_nothing(record: Record, format: str, path: Path, view: View) -> None:
    """For a command that measures nothing, and so loses nothing by stopping."""
    # A page takes seconds to draw, so the contents are made only where something is at stake.
    if _can_be_added_to(path, format) or not (_fills_folder(path, format) or stored.would_lose(path, b"")):
        return
    with suppress(OSError):  # `save` will meet it too, and it is told then
        for file, content in _contents(record, format, path, view):
            if stored.would_lose(file, content):
                raise UsageError(
                    f"{file} holds other measurements, which would be lost. "
                    "Give another -o or remove it, or add to a .jsonl file."
                )


def _can_be_added_to(path: Path, format: str) -> bool:
    return format == "jsonl" and stored.is_our_lines(path)


def _contents(record: Record, format: str, path: Path, view: View) -> list[tuple[Path, bytes]]:
    if _fills_folder(path, format):
        made = {path / name: text for name, text in feature(format, "files")(record, format, view).items()}
    else:
        made = {path: writer(format, view, lambda: path.read_text(errors="replace") if path.is_file() else "")(record)}
    return [
        (file, each if isinstance(each, bytes) else each.encode(errors="backslashreplace"))
        for file, each in made.items()
    ]


def save(record: Record, format: str, path: Path, view: View) -> list[str]:
    """It gives what the user must be told, and raises `OSError` if it cannot write. No stored measurement is lost."""
    if _can_be_added_to(path, format):
        with stored.locked(path) as lines:
            content = native.write_jsonl(record).encode()
            if stored.would_lose(path, content):
                return stored.add_lines(lines, record)
            _write(path, content)  # the same results, perhaps with other verdicts
            return []
    told = []
    for file, content in _contents(record, format, path, view):
        if stored.would_lose(file, content):
            told.append(f"{file} held other measurements. They are kept in {stored.set_aside(file)}.")
        elif stored.would_replace(file, content) and not stored.holds_results(file):
            # It may be an input that only the user's own code knows of.
            told.append(f"{file} was there already. What it held is kept in {stored.set_aside(file)}.")
        if file != path:
            file.parent.mkdir(exist_ok=True)
        _write(file, content)
    is_folder = _fills_folder(path, format)
    return told + [loss for loss in losses(format, record) if not (is_folder and "-o FOLDER" in loss)]


def _write(path: Path, data: bytes) -> None:
    """A file that is there already stays whole if the write fails."""
    if path.is_symlink() or (path.exists() and not path.is_file()) or not os.access(path.parent, os.W_OK):
        path.write_bytes(data)
        return
    draft = path.with_name(f".{os.urandom(4).hex()}.part")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
