"""Writing a record to the user's file or folder, without losing what was stored there."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import View
from infermeter.core.text.decoding import decode_text
from infermeter.errors import UsageError
from infermeter.formats import losses, native, stored, writer
from infermeter.formats.writers import load_format


def _fills_folder(path: Path, format: str) -> bool:
    """Return whether the path is a folder and the format can write a set of files into one."""
    if not os.path.isdir(path):
        return False
    built_in = load_format(format)
    return built_in is not None and built_in.folder_files is not None


def check_writable(path: Path, format: str = "") -> None:
    """Raise `UsageError` if the path cannot be written, so that a command fails before it measures."""
    if _fills_folder(path, format) and os.access(path, os.W_OK):
        return
    if not os.path.isdir(path.parent):
        raise UsageError(f"{path} cannot be written: there is no folder {path.parent}. Create it, or give another -o.")
    existed = os.path.lexists(path)
    try:
        if not path.is_fifo():  # opening a FIFO would wait for its reader, and closing it would end that reader
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666))
        if not existed:
            path.unlink()
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Give another -o.") from None


def check_loses_nothing(record: Record, format: str, path: Path, view: View) -> None:
    """Raise `UsageError` if saving the record would replace other measurements.

    Only commands that measure nothing call it, because they lose nothing by stopping.
    """
    if _can_append(path, format):
        return
    # A page takes seconds to draw, so the contents are rendered only if something is at stake.
    if not _fills_folder(path, format) and not stored.would_lose(path, b""):
        return
    with suppress(OSError):  # `save` will meet the same error, and it is reported then
        for file, content in _render_files(record, format, path, view).items():
            if stored.would_lose(file, content):
                raise UsageError(
                    f"{file} holds other measurements, which would be lost. "
                    "Give another -o or remove it, or add to a .jsonl file."
                )


def _can_append(path: Path, format: str) -> bool:
    """Return whether both the format and the existing file are our JSON Lines, so that results can be appended."""
    return format == "jsonl" and stored.is_native_jsonl_file(path)


def _render_files(record: Record, format: str, path: Path, view: View) -> dict[Path, bytes]:
    """Return the bytes to write to each file: the path itself, or the format's files if the path is a folder."""

    def read_existing() -> str:
        return decode_text(path.read_bytes()) if path.is_file() else ""

    built_in = load_format(format)
    if built_in and built_in.folder_files and os.path.isdir(path):
        contents = {path / name: content for name, content in built_in.folder_files(record, format, view).items()}
    else:
        contents = {path: writer(format, view, read_existing)(record)}
    return {
        file: content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
        for file, content in contents.items()
    }


def save(record: Record, format: str, path: Path, view: View) -> list[str]:
    """Write the record to a file or folder, and return the warnings for the user. Raise `OSError` if that fails.

    No stored measurement is lost: our JSON Lines are appended to, and a copy is kept of any other file.
    """
    if _can_append(path, format):
        return _save_into_jsonl(record, path)
    warnings = []
    for file, content in _render_files(record, format, path, view).items():
        if stored.would_lose(file, content):
            warnings.append(f"{file} held other measurements. They are kept in {stored.back_up(file)}.")
        elif stored.would_replace(file, content) and not stored.holds_results(file):
            # It may be an input that only the user's own code knows of.
            warnings.append(f"{file} was there already. What it held is kept in {stored.back_up(file)}.")
        if file != path:
            file.parent.mkdir(exist_ok=True)
        _write_atomically(file, content)
    format_losses = losses(format, record)
    if _fills_folder(path, format):
        format_losses = [loss for loss in format_losses if "-o FOLDER" not in loss]
    return warnings + format_losses


def _save_into_jsonl(record: Record, path: Path) -> list[str]:
    """Save into our existing JSON Lines file, appending if it holds other measurements. Return any warning."""
    with stored.locked(path) as file:
        content = native.write_jsonl(record).encode()
        if stored.would_lose(path, content):
            stored.append_missing(file, record)
            return [f"{path} held other measurements, so it was added to."]
        _write_atomically(path, content)  # the same results, perhaps with other verdicts
        return []


def _write_atomically(path: Path, data: bytes) -> None:
    """Write through a temporary file, so that an existing file stays whole if the write fails.

    A link, a special file, or a file in a read-only folder cannot be replaced, and is written in place.
    """
    if path.is_symlink() or (path.exists() and not path.is_file()) or not os.access(path.parent, os.W_OK):
        path.write_bytes(data)
        return
    draft = path.with_name(f".{os.urandom(4).hex()}.part")
    try:
        draft.touch()
        if path.exists():  # a private file stays private
            shutil.copymode(path, draft)
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
