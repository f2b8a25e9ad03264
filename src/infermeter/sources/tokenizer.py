"""A model's `tokenizer.json`, through the `tokenizers` library."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError

_FILE = "tokenizer.json"


class NoTokenizer(UsageError):
    """The message is a reason, with its remedy."""


def tokenizer_of(case: Case, name: str, download: bool) -> Any:
    """`name` is the model's folder, file or Hub id. `--tokenizer` replaces it."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise NoTokenizer("the tokenizers package is missing: pip install tokenizers") from None
    path = _find(case.tokenizer, None, True) if case.tokenizer else _find(name, case.revision, download)
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # it raises nothing narrower
        raise NoTokenizer(f"{path} is no tokenizer ({error}); give another --tokenizer") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _find(name: str, revision: str | None, download: bool) -> Path:
    missing = NoTokenizer(f"no {_FILE} was found for {name or 'this model'}; give --tokenizer a Hub id or a file")
    path = Path(name).expanduser()
    if not name:
        raise missing
    if path.is_file() and path.suffix == ".json":
        return path
    if path.exists():
        # An export often lies one folder below its tokenizer.
        folders = [path] if path.is_dir() else path.absolute().parents[:2]
        found = next((folder / _FILE for folder in folders if (folder / _FILE).is_file()), None)
        if found is None:
            raise missing
        return found
    try:
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(name, _FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if download:
            # A download would retry for long without a network.
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, _FILE, revision=revision))
            return Path(huggingface_hub.hf_hub_download(name, _FILE, revision=revision))
    except Exception as error:  # the errors of a failed connection belong to the HTTP library
        raise missing from error
    raise missing
