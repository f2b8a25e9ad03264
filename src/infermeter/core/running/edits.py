"""Tells whether the files that a case reads are still those that a stored result was measured with."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from infermeter.core.planning.plan import Group
from infermeter.core.processes.checkout import (
    WORKING_TREE,
    changes_since_head,
    commit_of,
    files_in_commit,
    repository_root,
)
from infermeter.core.processes.environments import files_of, model_folder
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Finding, Record
from infermeter.errors import UsageError
from infermeter.sources.declarations import is_code
from infermeter.sources.frameworks import local_files
from infermeter.workloads.command.files import command_lines, files_of_command

#: The field of a group's first `setup` that stores the hash of its files.
_DIGEST_FIELD = "files_digest"
# A larger file is known by its size and its time.
_MAX_READ_BYTES = 8 << 20


class Edits:
    """Hashes the files of each group, so that `--resume` can measure a group again once its files are edited.

    It is made before anything is measured, so that an edit during the sweep shows too.
    """

    def __init__(self, groups_by_key: Mapping[str, Group]) -> None:
        self._digests: dict[str, str] = {}
        self._edited_count = 0
        digests_by_files: dict[str, str] = {}  # the groups of a sweep mostly read the same files
        for key, group in groups_by_key.items():
            files = repr([(case.model, case.git, files_of(case), command_lines(case)) for case in group.cases])
            if files not in digests_by_files:
                digests_by_files[files] = _digest(group.cases)
            self._digests[key] = digests_by_files[files]

    def stamped(self, key: str, record: Record) -> Record:
        """Return the record of the group with this key, with the hash of its files stored in its first result."""
        first, *others = record.results
        setup = {**(first.setup or {}), _DIGEST_FIELD: self._digests[key]}
        return replace(record, results=[replace(first, setup=setup), *others])

    def unedited(self, records_by_key: dict[str, Record]) -> dict[str, Record]:
        """Return the stored records whose files are unchanged, or that have no hash. The rest are counted."""
        unedited = {}
        for key, record in records_by_key.items():
            stored_digest = (record.results[0].setup or {}).get(_DIGEST_FIELD)
            if stored_digest in (None, self._digests[key]):
                unedited[key] = record
        self._edited_count = len(records_by_key) - len(unedited)
        return unedited

    def findings(self) -> list[Finding]:
        """Return a finding that says how many stored groups were measured again, if any were."""
        if not self._edited_count:
            return []
        message = (
            f"The model's code or files were edited after {self._edited_count} stored case(s) had been measured, so "
            "--resume measured those again. The file keeps the older rows too."
        )
        return [Finding("edited", message)]


def _digest(cases: Sequence[Case]) -> str:
    """Return a hash of the revisions and the files that these cases read."""
    state = hashlib.sha256()
    for case in cases:
        revision, replaced_files = _revision(case)
        state.update(os.fsencode(revision))
        option_files = files_of(case).values()  # these are read from the working tree, whatever the revision
        with suppress(OSError):
            for path in _files_read(case):
                if path.resolve() not in replaced_files or str(path) in option_files:
                    state.update(_fingerprint(path))
    return state.hexdigest()[:16]


def _revision(case: Case) -> tuple[str, set[Path]]:
    """Return what identifies the code that `--git` names today, and the working tree's files that it replaces."""
    if case.git is None:
        return "", set()
    try:
        tree = repository_root([model_folder(case), Path.cwd()])
        if case.git == WORKING_TREE:
            return commit_of(tree, "HEAD") + changes_since_head(tree), set()
        commit = commit_of(tree, case.git)
    except UsageError:  # checking the case out reports it
        return "", set()
    return commit, files_in_commit(tree, commit)


def _files_read(case: Case) -> Iterator[Path]:
    """Yield the files that a case may read: its code, those of its commands and options, and its saved model."""
    paths = list(files_of(case).values())
    if not case.url:
        if is_code(case.model):
            yield from local_files(case.model)
        else:
            paths.append(case.model)
            if case.file:
                paths.append(f"{case.model}/{case.file}")
    for line in command_lines(case):
        yield from files_of_command(line)
    for path in paths:
        yield from _files_at(Path(path).expanduser())


def _files_at(path: Path) -> list[Path]:
    """Return what lies directly in a folder, or else the path itself."""
    if not path.is_dir():
        return [path]
    # Results may be kept in a model's folder.
    return [child for child in sorted(path.iterdir()) if child.suffix != ".jsonl"]


def _fingerprint(path: Path) -> bytes:
    """Return bytes that change when a file does. They are empty for anything but a readable file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    status = path.stat()
    if status.st_size > _MAX_READ_BYTES:
        return b"%d %d" % (status.st_size, status.st_mtime_ns)
    return path.read_bytes()
