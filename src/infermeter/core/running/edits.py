"""Whether the files that a case reads are still those that a stored result was measured with."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from infermeter.core.planning.plan import Group
from infermeter.core.processes.checkout import WORKING_TREE, changes_since_head, commit_of, files_in_commit, repository
from infermeter.core.processes.environments import files_of, model_folder
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Finding, Record
from infermeter.errors import UsageError
from infermeter.sources.declarations import is_code
from infermeter.sources.frameworks import local_files
from infermeter.workloads.command.files import command_lines, files_of_command

_KEY = "files_digest"
# A larger file is known by its size and its time.
_LARGEST_READ = 8 << 20


def _files(case: Case) -> Iterator[Path]:
    paths = list(files_of(case).values())
    if case.url or not is_code(case.model):
        paths += [] if case.url else [case.model, *[f"{case.model}/{case.file}"] * bool(case.file)]
    else:
        yield from local_files(case.model)
    for line in command_lines(case):
        yield from files_of_command(line)
    for path in (Path(each).expanduser() for each in paths):
        # Results may be kept in a model's folder.
        yield from (each for each in sorted(path.iterdir()) if each.suffix != ".jsonl") if path.is_dir() else [path]


def _revision(case: Case) -> tuple[str, set[Path]]:
    """Return what identifies the code that `--git` names today, and the working tree's files that it replaces."""
    if case.git is None:
        return "", set()
    try:
        tree = repository([model_folder(case), Path.cwd()])
        if case.git == WORKING_TREE:
            return commit_of(tree, "HEAD") + changes_since_head(tree), set()
        commit = commit_of(tree, case.git)
    except UsageError:  # checking the case out reports it
        return "", set()
    return commit, files_in_commit(tree, commit)


def _fingerprint(path: Path) -> bytes:
    """Return bytes that change when a file does. They are empty for anything but a readable file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    status = path.stat()
    if status.st_size > _LARGEST_READ:
        return b"%d %d" % (status.st_size, status.st_mtime_ns)
    return path.read_bytes()


def _digest(cases: Sequence[Case]) -> str:
    state = hashlib.sha256()
    for case in cases:
        revision, replaced = _revision(case)
        state.update(os.fsencode(revision))
        options = files_of(case).values()  # these are read from the working tree, whatever the revision
        with suppress(OSError):
            for path in _files(case):
                if path.resolve() not in replaced or str(path) in options:
                    state.update(_fingerprint(path))
    return state.hexdigest()[:16]


class Edits:
    """It is made before anything is measured, so that an edit during the sweep shows too."""

    def __init__(self, groups: Mapping[str, Group]) -> None:
        digests: dict[str, str] = {}
        self._now = {}
        for key, group in groups.items():
            files = repr([(case.model, case.git, files_of(case), command_lines(case)) for case in group.cases])
            digests[files] = self._now[key] = digests.get(files) or _digest(group.cases)
        self._stale = 0

    def stamped(self, key: str, part: Record) -> Record:
        first = replace(part.results[0], setup={**(part.results[0].setup or {}), _KEY: self._now[key]})
        return replace(part, results=[first, *part.results[1:]])

    def unedited(self, done: dict[str, Record]) -> dict[str, Record]:
        then = {key: (part.results[0].setup or {}).get(_KEY) for key, part in done.items()}
        kept = {key: part for key, part in done.items() if then[key] in (None, self._now[key])}
        self._stale = len(done) - len(kept)
        return kept

    def findings(self) -> list[Finding]:
        message = (
            f"The model's code or files were edited after {self._stale} stored case(s) had been measured, so --resume "
            "measured those again. The file keeps the older rows too."
        )
        return [Finding("edited", message)] if self._stale else []
