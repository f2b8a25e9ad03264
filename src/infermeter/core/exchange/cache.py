"""Keeps exports and compiled artefacts, each under a key of everything that affects them.

An entry is built in a staging folder and renamed into place, so it is either whole or absent. A lock
on the key makes a second process wait for the first one's work.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from infermeter import __version__
from infermeter.core.exchange.checksums import fingerprint, is_intact

_MANIFEST = "entry.json"
#: A folder beside the entries, whose keys and locks are torch.compile's own.
INDUCTOR_FOLDER = "inductor-all"


@dataclass(frozen=True)
class Entry:
    """One folder of the cache, with what is known of it."""

    folder: Path
    #: What `build` returned.
    data: dict[str, Any]
    #: Whether it was there already.
    hit: bool
    label: str = ""
    created: float = 0.0

    def size(self) -> int:
        """Return the bytes that the entry's files take."""
        return sum(file.stat().st_size for file in _files_under(self.folder))


def versions(*distributions: str) -> dict[str, str | None]:
    """Return the installed version of each distribution, or None where it is missing, for use in a key."""
    from importlib import metadata

    installed: dict[str, str | None] = {}
    for name in distributions:
        try:
            installed[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            installed[name] = None
    return installed


def processor_features() -> str:
    """Return the processor's model and features, for use in a key, as unlike machines may share a cache."""
    import platform

    try:
        first_core, _, _ = Path("/proc/cpuinfo").read_text().partition("\n\n")
    except OSError:
        return f"{platform.machine()} {platform.processor()}"
    lines = first_core.splitlines()
    return "\n".join(line for line in lines if line.startswith(("model name", "flags", "Features", "CPU part")))


@cache
def _converter_code_hash() -> str:
    """Return a hash of our own conversion code, which shapes every entry and changes between releases too."""
    state = hashlib.sha256(__version__.encode())
    for file in sorted((Path(__file__).parents[2] / "runtimes").rglob("*.py")):
        state.update(file.read_bytes())
    return state.hexdigest()


@dataclass(frozen=True)
class Cache:
    """A folder of entries that several processes and runs may use at once."""

    root: Path
    #: On the same file system as `root`. Whoever owns the run removes it, however the run ends.
    staging: Path

    def obtain(self, kind: str, key: dict[str, Any], label: str, build: Callable[[Path], dict[str, Any]]) -> Entry:
        """Return the entry for `key`. On a miss, `build` fills an empty folder, which is then moved into place.

        So the files must refer to each other by relative paths, and so must the data that `build` returns.
        """
        key_text = json.dumps([key, _converter_code_hash()], sort_keys=True, default=str)
        folder = self.root / f"{kind}-{hashlib.sha256(key_text.encode()).hexdigest()[:24]}"
        self.staging.mkdir(parents=True, exist_ok=True)
        with self._locked(folder, wait=True):
            entry = _read_entry(folder)
            if entry:
                return entry
            shutil.rmtree(folder, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=self.staging) as parent:
                draft = Path(parent, "entry")
                draft.mkdir()
                data = build(draft)
                _write_manifest(draft, label, data)
                draft.rename(folder)
        data_as_stored = json.loads(json.dumps(data))  # so that a miss gives the same types as a hit
        return Entry(folder, data_as_stored, hit=False, label=label)

    def entries(self) -> list[Entry]:
        """Return all the intact entries, the oldest first. torch.compile's own cache counts as one."""
        entries = []
        for folder in self.root.glob("*-*"):
            entry = _read_entry(folder)
            if entry:
                entries.append(entry)
        inductor = self.root / INDUCTOR_FOLDER
        if inductor.is_dir() and any(_files_under(inductor)):
            created = inductor.stat().st_mtime
            entries.append(Entry(inductor, {}, hit=True, label="torch.compile's own cache", created=created))
        return sorted(entries, key=lambda entry: entry.created)

    def remove(self, entry: Entry) -> bool:
        """Remove an entry, unless another process is working on it. Return whether it was removed."""
        with self._locked(entry.folder, wait=False) as has_lock:
            if has_lock:
                # Without its manifest it is a miss, however much of the rest is left.
                (entry.folder / _MANIFEST).unlink(missing_ok=True)
                shutil.rmtree(entry.folder, ignore_errors=True)
            return has_lock

    @contextmanager
    def _locked(self, folder: Path, wait: bool) -> Iterator[bool]:
        """Lock an entry for this block, and yield whether that worked. With `wait`, it always does."""
        import fcntl

        locks = self.root / "locks"
        locks.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(locks / folder.name, os.O_CREAT | os.O_RDWR, 0o666)
        mode = fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB
        try:
            try:
                fcntl.flock(descriptor, mode)
            except BlockingIOError:
                yield False
            else:
                yield True
        finally:
            os.close(descriptor)


def _files_under(folder: Path) -> Iterator[Path]:
    """Yield the files in a folder and in all its subfolders."""
    return (path for path in folder.rglob("*") if path.is_file())


def _write_manifest(draft: Path, label: str, data: dict[str, Any]) -> None:
    """Write a new entry's manifest, which holds its data and the size and fingerprint of each of its files."""
    sizes = {str(file.relative_to(draft)): file.stat().st_size for file in _files_under(draft)}
    manifest = {
        "label": label,
        "created": time.time(),
        "sizes": sizes,
        "data": data,
        "seals": {name: fingerprint(draft / name) for name in sizes},
    }
    (draft / _MANIFEST).write_text(json.dumps(manifest))


def _read_entry(folder: Path) -> Entry | None:
    """Return the entry in this folder, or None if a file of it is missing, cut short or written over."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_text())
        if any((folder / name).stat().st_size != size for name, size in manifest["sizes"].items()):
            return None
        if not all(is_intact(folder / name, stored) for name, stored in manifest.get("seals", {}).items()):
            return None
        return Entry(folder, manifest["data"], hit=True, label=manifest["label"], created=manifest["created"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
