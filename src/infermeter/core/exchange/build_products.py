"""Lists what the working tree's own build left in a checkout, and tells whether the measured code has used it.

A revision that runs such a file is not measured at all. The controller lists the files beside the checkout, and a
worker tells from their access times which have been read, by whatever process.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

_COMPILED_SUFFIXES = (".so", ".dylib", ".a", ".o", ".jar", ".class", ".wasm", ".node", ".ptx", ".cubin")
_EXECUTABLE_HEADERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_BUNDLE_SUFFIXES = (".js", ".mjs", ".cjs")
_DEPENDENCY_FOLDERS = {"node_modules", "site-packages"}


def _header(file: Path) -> bytes:
    """Return a file's first four bytes, or none if it cannot be read."""
    try:
        with file.open("rb") as stream:
            return stream.read(4)
    except OSError:
        return b""


def is_build_product(file: Path, is_ignored: bool) -> bool:
    """Return whether an untracked file is compiled code, or a program that git is told to ignore."""
    if file.is_symlink() or not file.is_file():
        return False
    if file.suffix == ".py" or _DEPENDENCY_FOLDERS.intersection(file.parts):
        return False
    header = _header(file)
    if file.suffix in _COMPILED_SUFFIXES or header in _EXECUTABLE_HEADERS:
        return True
    return is_ignored and (header.startswith(b"#!") or file.suffix in _BUNDLE_SUFFIXES)


def may_be_generated(file: Path, is_ignored: bool) -> bool:
    """Return whether an untracked file is a script that either a build or the user may have written."""
    if file.is_symlink() or not file.is_file():
        return False
    if file.suffix == ".py":
        return is_ignored
    return _header(file).startswith(b"#!")


@dataclass(frozen=True)
class BuildProducts:
    """Files that were copied into a checkout, each by its absolute path and with its modification time."""

    products: dict[str, int] = field(default_factory=dict)
    #: Scripts that count as products only if they run without reading any of the `revision_files`.
    scripts: dict[str, int] = field(default_factory=dict)
    revision_files: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, products: Iterable[Path], scripts: Collection[Path], revision_files: Iterable[Path]) -> BuildProducts:
        """Mark the files as unread, and note their modification times."""
        revision_paths = [str(file) for file in revision_files] if scripts else []  # they serve only to judge scripts
        return cls(_mark_unread(products), _mark_unread(scripts), revision_paths)

    def save(self, checkout: Path) -> None:
        """Write the lists to a file beside the checkout's folder."""
        Path(f"{checkout}.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, checkout: Path) -> BuildProducts:
        """Read what was saved for a checkout. The working tree's own copy has nothing saved."""
        try:
            return cls(**json.loads(Path(f"{checkout}.json").read_text()))
        except FileNotFoundError:
            return cls()

    def used(self, loaded: Collection[str]) -> list[str]:
        """Return the products that have been read, and that no build has replaced.

        `loaded` are files that are known to have run. They stand in where the disk keeps no access times.
        """
        used = [path for path in _unchanged(self.products) if path in loaded or _was_read(path)]
        scripts = [path for path in _unchanged(self.scripts) if path in loaded and _was_read(path)]
        if scripts and not any(map(_was_read, self.revision_files)):
            used += scripts
        return used


def _mark_unread(files: Iterable[Path]) -> dict[str, int]:
    """Clear each file's access time, and return its modification time."""
    modified = {str(file): file.stat().st_mtime_ns for file in files}
    for path, nanoseconds in modified.items():
        os.utime(path, ns=(0, nanoseconds))
    return modified


def _unchanged(files: dict[str, int]) -> list[str]:
    """Return those of the files that still exist, with the modification time that was noted."""
    return [path for path, modified in files.items() if os.path.isfile(path) and os.stat(path).st_mtime_ns == modified]


def _was_read(path: str) -> bool:
    """Return whether a file was read after it had been put in place."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    return status.st_atime_ns > status.st_ctime_ns
