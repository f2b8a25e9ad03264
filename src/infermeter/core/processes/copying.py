"""Copies files of the working tree into a checkout, so that nothing written there can reach the originals."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from infermeter.core.text.digits import quantity
from infermeter.errors import UsageError

MAX_COPIED_BYTES = 20 * 10**9
#: Anything larger is linked if it is read-only or lies outside the repository.
LARGE_BYTES = 256 * 10**6
_SKIPPED_NAMES = (".git", "__pycache__", ".infermeter")
#: A build system writes these, often with absolute paths that would send a build back to the working tree.
_BUILD_RECIPES = ("Makefile", "build.ninja", "CMakeCache.txt")


def is_environment(folder: Path) -> bool:
    """Return whether a folder is a virtual environment or a conda environment, which only works where it was made."""
    if os.path.isfile(folder / "pyvenv.cfg") and os.path.lexists(folder / "bin/python"):
        return True
    return os.path.isdir(folder / "conda-meta")


def list_contents(folder: Path, excluded: Collection[Path] = ()) -> Iterator[Path]:
    """Yield the files, links, empty folders and environments under a folder, without following links."""
    try:
        children = sorted(folder.iterdir())
    except PermissionError:
        return
    if not children:
        yield folder
    for child in children:
        if child.name in _SKIPPED_NAMES or child in excluded:
            continue
        if child.is_symlink() or not child.is_dir() or is_environment(child):
            yield child
        else:
            yield from list_contents(child, excluded)


def is_configured_for(tree: Path, file: Path) -> bool:
    """Return whether a file is a build system's recipe that names the working tree by its absolute path."""
    if file.name not in _BUILD_RECIPES:
        return False
    try:
        return os.fsencode(tree) in file.read_bytes()
    except OSError:
        return False


class Copier:
    """Copies paths of the working tree `tree` to the same places under `root`."""

    def __init__(self, tree: Path, root: Path) -> None:
        self._tree = tree
        self._root = root

    def copy(self, sources: Iterable[Path]) -> list[Path]:
        """Copy each path that the checkout lacks, and return those."""
        missing = [source for source in sources if self._has_place_for(source)]
        self._check_space(missing)
        for source in missing:
            # A file may vanish meanwhile, and one that we cannot read is of no use to the measured code either.
            with suppress(FileNotFoundError, PermissionError):
                target = self._target(source)
                _copy_entry(source, target)
                if source.is_symlink():
                    self.repair_link(target)
        return missing

    def repair_link(self, link: Path) -> None:
        """Make a link in the checkout lead to the checkout's own copy of what it leads to in the working tree."""
        text = link.readlink()
        stays_in_checkout = Path(os.path.normpath(link.parent / text)).is_relative_to(self._root)
        if not text.is_absolute() and stays_in_checkout:
            return
        destination = Path(os.path.realpath(self._tree / link.parent.relative_to(self._root) / text))
        link.unlink()
        if destination.is_relative_to(self._tree):
            link.symlink_to(self._target(destination))
        elif self._tree.is_relative_to(destination) or not _is_small(destination):
            link.symlink_to(destination)
        else:  # such as a build folder that is kept on another disk
            for source in _files_at(destination):
                _copy_entry(source, link / source.relative_to(destination))

    def _target(self, source: Path) -> Path:
        """Return the place in the checkout for a path of the working tree."""
        return self._root / source.relative_to(self._tree)

    def _has_place_for(self, source: Path) -> bool:
        """Return whether the checkout lacks a path, and has no file or link in the place of one of its folders."""
        target = self._target(source)
        if os.path.lexists(target):
            return False
        nearest = next(folder for folder in target.parents if os.path.lexists(folder))
        return nearest.is_dir() and nearest.resolve() == nearest

    def _check_space(self, sources: list[Path]) -> None:
        """Raise `UsageError` if the copies would exceed the limit or half the free space, naming the largest part."""
        sizes: Counter[str] = Counter()
        for source in sources:
            if not _is_large_and_read_only(source):
                top_level_name = source.relative_to(self._tree).parts[0]
                sizes[top_level_name] += _bytes_on_disk(source)
        total = sum(sizes.values())
        limit = min(MAX_COPIED_BYTES, shutil.disk_usage(self._root).free // 2)
        if total <= limit:
            return
        name, size = sizes.most_common(1)[0]
        other_remedy = ", or set TMPDIR to a larger disk" if total <= MAX_COPIED_BYTES else ""
        raise UsageError(
            f"Each revision runs on its own copy of the working tree's files, and those take {quantity(total, 'B')}, "
            f"over the limit of {quantity(limit, 'B')}. Move {name} ({quantity(size, 'B')}) out of the repository "
            f"and leave a symbolic link to it{other_remedy}."
        )


def _bytes_on_disk(path: Path) -> int:
    """Return the space that a file takes, without its holes, or 0 if it cannot be looked at."""
    try:
        return path.lstat().st_blocks * 512
    except OSError:
        return 0


def _is_large_and_read_only(path: Path) -> bool:
    return _bytes_on_disk(path) > LARGE_BYTES and not os.access(path, os.W_OK)


def _files_at(path: Path) -> Iterable[Path]:
    """Return the contents of a folder, or else the path itself."""
    return list_contents(path) if path.is_dir() else [path]


def _is_small(path: Path) -> bool:
    """Return whether a file or folder outside the repository is worth copying."""
    if is_environment(path):
        return False
    total = 0
    for file in _files_at(path):
        if not os.access(file, os.R_OK):
            return False
        total += _bytes_on_disk(file)
        if total > LARGE_BYTES:
            return False
    return True


def _copy_entry(source: Path, target: Path) -> None:
    """Copy one path that `list_contents` yields. A file keeps its time, which build tools go by."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
    elif source.is_dir() and not is_environment(source):
        target.mkdir(exist_ok=True)
    elif not source.is_file() or _is_large_and_read_only(source):
        target.symlink_to(source)
    else:
        _copy_file(source, target)


def _copy_file(source: Path, target: Path) -> None:
    """Copy a regular file. A large one is cloned if that is possible."""
    is_large = source.stat().st_size > LARGE_BYTES
    if is_large and _clone(source, target):
        return
    shutil.copy2(source, target)


def _clone(source: Path, target: Path) -> bool:
    """Try GNU cp, which keeps holes and shares blocks where the file system can. Return whether that worked."""
    command = ["cp", "--reflink=auto", "--preserve=mode,timestamps", "--", str(source), str(target)]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0
