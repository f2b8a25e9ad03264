"""Exports and compiled artefacts, kept under a key of everything that affects them.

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
from infermeter.core.exchange.seals import is_intact, seal

_MANIFEST = "entry.json"
#: A folder beside the entries, whose keys and locks are torch.compile's own.
INDUCTOR = "inductor-all"


@dataclass(frozen=True)
class Entry:
    folder: Path
    #: What `build` returned.
    data: dict[str, Any]
    #: Whether it was there already.
    hit: bool
    label: str = ""
    created: float = 0.0

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.folder.rglob("*") if file.is_file())


def versions(*distributions: str) -> dict[str, str | None]:
    """Installed versions, for a key."""
    from importlib import metadata

    found: dict[str, str | None] = {}
    for name in distributions:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = None
    return found


def processor() -> str:
    """What machine code depends on, for a key: a cache may be shared between unlike machines."""
    import platform

    try:
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    except OSError:
        return f"{platform.machine()} {platform.processor()}"
    return "\n".join(line for line in lines if line.startswith(("model name", "flags", "Features", "CPU part")))


@cache
def _converter_code() -> str:
    """Our own conversion code shapes every entry, and it changes between releases too."""
    state = hashlib.sha256(__version__.encode())
    for file in sorted((Path(__file__).parents[2] / "runtimes").rglob("*.py")):
        state.update(file.read_bytes())
    return state.hexdigest()


@dataclass(frozen=True)
class Cache:
    root: Path
    #: On the same file system as `root`. Whoever owns the run removes it, however the run ends.
    staging: Path

    def obtain(self, kind: str, key: dict[str, Any], label: str, build: Callable[[Path], dict[str, Any]]) -> Entry:
        """The entry for `key`. On a miss `build` fills an empty folder, which is then moved.

        So the files must refer to each other by relative paths, and so must the data that it returns.
        """
        text = json.dumps([key, _converter_code()], sort_keys=True, default=str)
        folder = self.root / f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"
        self.staging.mkdir(parents=True, exist_ok=True)
        with self._locked(folder, wait=True):
            found = _read(folder)
            if found:
                return found
            shutil.rmtree(folder, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=self.staging) as parent:
                draft = Path(parent, "entry")
                draft.mkdir()
                data = build(draft)
                sizes = {str(f.relative_to(draft)): f.stat().st_size for f in draft.rglob("*") if f.is_file()}
                manifest = {"label": label, "created": time.time(), "sizes": sizes, "data": data}
                manifest["seals"] = {name: seal(draft / name) for name in sizes}
                (draft / _MANIFEST).write_text(json.dumps(manifest))
                draft.rename(folder)
        return Entry(folder, json.loads(json.dumps(data)), hit=False, label=label)

    def entries(self) -> list[Entry]:
        found = [_read(folder) for folder in self.root.glob("*-*")]
        if (folder := self.root / INDUCTOR).is_dir() and any(file.is_file() for file in folder.rglob("*")):
            found.append(Entry(folder, {}, True, "torch.compile's own cache", folder.stat().st_mtime))
        return sorted((entry for entry in found if entry), key=lambda entry: entry.created)

    def remove(self, entry: Entry) -> bool:
        """Remove an entry, unless another process is working on it."""
        with self._locked(entry.folder, wait=False) as held:
            if held:
                # Without its manifest it is a miss, however much of the rest is left.
                (entry.folder / _MANIFEST).unlink(missing_ok=True)
                shutil.rmtree(entry.folder, ignore_errors=True)
            return held

    @contextmanager
    def _locked(self, folder: Path, wait: bool) -> Iterator[bool]:
        import fcntl

        locks = self.root / "locks"
        locks.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(locks / folder.name, os.O_CREAT | os.O_RDWR, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                yield False
            else:
                yield True
        finally:
            os.close(descriptor)


def _read(folder: Path) -> Entry | None:
    """The entry in this folder, unless a file of it is missing, cut short or written over."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_text())
        if any((folder / name).stat().st_size != size for name, size in manifest["sizes"].items()):
            return None
        if not all(is_intact(folder / name, made) for name, made in manifest.get("seals", {}).items()):
            return None
        return Entry(folder, manifest["data"], True, manifest["label"], manifest["created"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
