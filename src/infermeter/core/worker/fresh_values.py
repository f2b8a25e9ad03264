"""Makes fresh inputs from plain Python values: lists of numbers, texts, bytes and single numbers."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from typing import Any

from infermeter.core.exchange.tensors import as_tensor, is_tensor, leaves
from infermeter.core.worker.fresh_trials import LAST_GENTLE_TRIAL, LAST_MODERATE_TRIAL, LAST_TRIAL, SHRINK_PER_TRIAL
from infermeter.sources.program import Inputs

#: One phrase for each trial.
_WORDS = ("the good weather", "a poor result", "seven green boats", "not today", "very well done", "1984 and so on")
#: Returns a value's replacement for a trial, or the very same object if it is of a kind that this leaves alone.
_Change = Callable[[Any, int], Any]


def are_equal(first: Inputs, second: Inputs) -> bool:
    """Return whether two sets of inputs of one form hold the same values."""
    for (_, first_value), (_, second_value) in zip(leaves(first), leaves(second)):
        if first_value is second_value:
            continue
        if is_tensor(first_value):
            if as_tensor(first_value).data != as_tensor(second_value).data:
                return False
        elif first_value != second_value:
            return False
    return True


def vary_plain_values(inputs: Inputs, trial: int) -> Inputs:
    """Return a trial's inputs for a call that takes no arrays.

    It varies what is most likely data: lists of numbers, sentences and bytes; or else words; or else numbers.
    """
    varied = inputs
    for change in (_vary_number_list, _vary_sentence, _vary_bytes):
        varied = _apply_change(varied, change, trial)
    if not are_equal(inputs, varied) or _has_number_list(inputs):
        return varied
    varied = _apply_change(inputs, _vary_text, trial)
    if not are_equal(inputs, varied):
        return varied
    return _apply_change(inputs, _vary_number, trial)


def vary_sentences(inputs: Inputs, trial: int) -> Inputs:
    """Return the inputs with each sentence among them changed for this trial."""
    return _apply_change(inputs, _vary_sentence, trial)


def _apply_change(inputs: Inputs, change: _Change, trial: int) -> Inputs:
    """Return the inputs with a change applied to each argument, and to all that those hold."""
    args, kwargs = inputs
    return _change_items(args, change, trial), _change_value(kwargs, change, trial)


def _change_value(value: Any, change: _Change, trial: int) -> Any:
    """Return a value with the change applied to it, or where that leaves it alone, to its items."""
    changed = change(value, trial)
    return _change_items(value, change, trial) if changed is value else changed


def _change_items(value: Any, change: _Change, trial: int) -> Any:
    """Return a list, tuple or dict with the change applied to each item. Any other value is returned as it is."""
    if type(value) in (list, tuple):
        return type(value)(_change_value(item, change, trial) for item in value)
    if type(value) is dict:
        return {key: _change_value(item, change, trial) for key, item in value.items()}
    return value


def _is_number_list(value: Any) -> bool:
    """Return whether a value is a list of two or more plain numbers."""
    return type(value) is list and len(value) > 1 and all(type(item) in (int, float) for item in value)


def _has_number_list(value: Any) -> bool:
    """Return whether a value is a list of numbers, or holds one at any depth."""
    if _is_number_list(value):
        return True
    if type(value) is dict:
        return any(map(_has_number_list, value.values()))
    return type(value) in (list, tuple) and any(map(_has_number_list, value))


def _vary_number_list(value: Any, trial: int) -> Any:
    """Return other numbers in place of a list of numbers, sorted in early trials if it was. Leave all else alone."""
    if not _is_number_list(value):
        return value
    generator = random.Random(trial)
    is_sorted = value == sorted(value)
    has_floats = any(type(item) is float for item in value)
    if is_sorted and trial <= LAST_MODERATE_TRIAL:
        return [item * (1 - SHRINK_PER_TRIAL * trial) if has_floats else item + trial for item in value]
    if has_floats:
        return [item * generator.uniform(0.5, 1.0) for item in value]
    if trial <= LAST_GENTLE_TRIAL:
        return generator.sample(value, len(value))
    return generator.choices(value, k=len(value))


def _is_path(text: str) -> bool:
    """Return whether a text may be a path or an address. Changing one would make the call touch something else."""
    has_extension = " " not in text and bool(os.path.splitext(text)[1][1:])
    return text.startswith(("/", "./", "../", "~")) or "://" in text or has_extension or os.path.lexists(text[:255])


def _vary_sentence(value: Any, trial: int) -> Any:
    """Return another text in place of one that has several words. Leave any other value alone."""
    if type(value) is not str or " " not in value:
        return value
    return _vary_text(value, trial)


def _vary_text(value: Any, trial: int) -> Any:
    """Return a text with a phrase added, or in later trials the phrase alone. Leave paths and all else alone."""
    if type(value) is not str or "\0" in value:
        return value
    is_one_word_with_slash = "/" in value and " " not in value
    if _is_path(value) or is_one_word_with_slash:
        return value
    phrase = _WORDS[trial - 1]
    return f"{value} {phrase}" if trial <= LAST_GENTLE_TRIAL else phrase


def _vary_bytes(value: Any, trial: int) -> Any:
    """Return bytes with a phrase added, or in later trials rotated. Leave any other value alone."""
    if type(value) not in (bytes, bytearray):
        return value
    return value + _WORDS[trial - 1].encode() if trial <= LAST_GENTLE_TRIAL else value[trial:] + value[:trial]


def _vary_number(value: Any, trial: int) -> Any:
    """Return another number in place of a number. An integer may be a size, so it gets smaller where it can."""
    if type(value) is float:
        shrunk = value * (1 - SHRINK_PER_TRIAL * trial)
        return shrunk if shrunk else SHRINK_PER_TRIAL * trial
    if type(value) is int:
        return value - trial if value > LAST_TRIAL else value + trial
    return value
