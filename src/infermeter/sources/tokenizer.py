"""Finds and loads a model's `tokenizer.json`, through the `tokenizers` library."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError

_TOKENIZER_FILE = "tokenizer.json"


class NoTokenizer(UsageError):
    """No tokenizer could be loaded. The message is a clause that gives the reason and its remedy."""


def tokenizer_of(case: Case, name: str, download: bool) -> Any:
    """Load the tokenizer of `--tokenizer`, or else of the model whose folder, file or Hub id is `name`.

    It neither pads nor truncates. The model's own is fetched from the Hub only if `download` is set.
    """
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise NoTokenizer("the tokenizers package is missing: pip install tokenizers") from None
    if case.tokenizer:
        path = _find_tokenizer_file(case.tokenizer, revision=None, download=True)
    else:
        path = _find_tokenizer_file(name, case.revision, download)
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise NoTokenizer(f"{path} is no tokenizer ({error}); give another --tokenizer") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _find_tokenizer_file(name: str, revision: str | None, download: bool) -> Path:
    """Return the tokenizer file for a path or a Hub id, or raise `NoTokenizer`."""
    not_found = NoTokenizer(
        f"no {_TOKENIZER_FILE} was found for {name or 'this model'}; give --tokenizer a Hub id or a file"
    )
    if not name:
        raise not_found
    path = Path(name).expanduser()
    if path.exists():
        file = _local_tokenizer_file(path)
    else:
        try:
            file = _hub_tokenizer_file(name, revision, download)
        except Exception as error:  # The errors of a failed connection belong to the HTTP library.
            raise not_found from error
    if file is None:
        raise not_found
    return file


def _local_tokenizer_file(path: Path) -> Path | None:
    """Return the tokenizer file that a path names, that is in this folder, or that is near this model file."""
    if path.is_file() and path.suffix == ".json":
        return path
    # An export often lies one folder below its tokenizer.
    folders = [path] if path.is_dir() else list(path.absolute().parents)[:2]
    for folder in folders:
        if (folder / _TOKENIZER_FILE).is_file():
            return folder / _TOKENIZER_FILE
    return None


def _hub_tokenizer_file(model: str, revision: str | None, download: bool) -> Path | None:
    """Return a Hub model's cached tokenizer file. If it is not cached, download it if allowed, or else return None."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(model, _TOKENIZER_FILE, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    if not download:
        return None
    # This fails at once without a network, where the download would retry for a long time.
    huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(model, _TOKENIZER_FILE, revision=revision))
    return Path(huggingface_hub.hf_hub_download(model, _TOKENIZER_FILE, revision=revision))
