"""A transformers model's inputs, from its own tokenizer or processor."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy
import transformers

from infermeter.core.spec.case import Case
from infermeter.core.spec.registry import flag
from infermeter.data.encoding.fields import Classes, Fields
from infermeter.data.encoding.media import image_of, sound_of
from infermeter.data.encoding.pooling import pooling_of
from infermeter.data.store import Encoded, Layout
from infermeter.errors import UsageError
from infermeter.sources.hub import inputs, sizes
from infermeter.sources.hub.architecture import Architecture, last_id
from infermeter.sources.hub.quiet import quietly, short_message

_KINDS = {
    **dict.fromkeys(("text-classification", "image-classification", "audio-classification"), "classes"),
    **dict.fromkeys(("token-classification", "fill-mask"), "token classes"),
    "question-answering": "spans",
    "feature-extraction": "embeddings",
    "text-generation": "language model",
    "text2text-generation": "language model",
    "automatic-speech-recognition": "transcripts",
}
#: Attention over more than this takes more memory than a laptop has. `--seq` allows more.
_LONGEST_TEXT = 2048
UNSCORED = -100


def encoder_for(case: Case, architecture: Architecture, folder: Path) -> _Encoder:
    taken = set(architecture.inputs) - {"decoder_input_ids"}
    reads_pictures = "pixel_values" in taken and "decoder_input_ids" in architecture.inputs
    if len(taken) > 1 or reads_pictures or architecture.task == "multiple-choice":
        raise UsageError(
            f"--data cannot prepare the inputs of {case.model} ({architecture.task}). "
            "Load it in a factory, and yield its inputs from --data file.py:function."
        )
    for name in (name for name in ("decoder_seq", "audio_seconds") if getattr(case, name)):
        raise UsageError(f"{flag(name)} sizes made-up inputs, and --data has its own sizes. Leave it out.")
    kind = _Text if "input_ids" in taken else _Images if "pixel_values" in taken else _Sound
    return kind(case, architecture, folder)


class _Encoder:
    role: str

    def __init__(self, case: Case, architecture: Architecture, folder: Path) -> None:
        self._case, self._architecture, self._config = case, architecture, architecture.config
        kind = _KINDS.get(architecture.task, "numbers")
        names = [str(name) for _, name in sorted((getattr(self._config, "id2label", None) or {}).items())]
        if kind == "classes" and (
            len(names) < 2 or self._config.problem_type in ("regression", "multi_label_classification")
        ):
            kind = "numbers"
        classifies = kind == "classes" or architecture.task == "token-classification"
        self._classes = Classes(names) if classifies else None
        self.layout = Layout(kind, torch=True)
        self.reading: dict[str, Any] = {"names": names * classifies}
        writes = kind == "transcripts" or architecture.task == "text2text-generation"
        self.split = Fields(self.role, case.column, folder, self._classes, writes)
        #: What `--save` writes beside the model.
        self.config, self.tokenizer, self.processor = self._config, None, None
        self._load()

    def _load(self) -> None:
        raise NotImplementedError

    def encode(self, given: Any, label: Any) -> Encoded:
        raise NotImplementedError

    def _pretrained(self, auto: str, what: str, name: str | None = None) -> Any:
        location = self._architecture.location
        own = str(location.folder) if location.commit is None and location.folder != Path() else location.name
        try:
            with quietly():
                return getattr(transformers, auto).from_pretrained(
                    name or own,
                    revision=None if name else location.commit,
                    trust_remote_code=self._case.trust_remote_code,
                )
        except Exception as error:  # of a missing file, a missing package or the network
            raise UsageError(
                f"--data needs the {what} of {self._case.model}, which does not load: {short_message(error)}"
            ) from None

    def _tokenizer(self) -> Any:
        name = self._case.tokenizer
        if name and name.endswith(".json"):
            return transformers.PreTrainedTokenizerFast(tokenizer_file=name)
        tokenizer = self._pretrained("AutoTokenizer", "tokenizer", name)
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:  # what it makes up where there are no files
            raise UsageError(f"--data needs the tokenizer of {self._case.model}, which has none. Save one beside it.")
        return tokenizer

    def _settings(self, name: str) -> Any:
        """One of the model's JSON files, or None if it has no such file."""
        import huggingface_hub

        location = self._architecture.location
        path = location.folder / name
        if not path.is_file() and location.commit:
            try:
                with quietly():
                    path = Path(huggingface_hub.hf_hub_download(location.name, name, revision=location.commit))
            except Exception:  # the errors of a failed connection belong to the HTTP library
                return None
        return json.loads(path.read_bytes()) if path.is_file() else None

    def _taken(self, made: Any) -> dict[str, Any]:
        known = self._architecture.parameters
        return {name: numpy.asarray(value) for name, value in made.items() if name in known}

    def _class_of(self, label: Any) -> int | None:
        return self._classes.number(label) if self._classes and label is not None else None


class _Text(_Encoder):
    role = "text"

    def _load(self) -> None:
        self._tokens = self.tokenizer = tokenizer = self._tokenizer()
        limits = [sizes.limits_of(self._architecture).seq, tokenizer.model_max_length, _LONGEST_TEXT]
        if self.layout.kind == "embeddings":
            self.reading.update(pooling_of(self._settings))
            limits.append(self.reading["longest"])
        if self._architecture.task == "fill-mask":
            self.reading["mask"] = tokenizer.mask_token_id
        self.layout.limit, self.layout.unit = self._case.seq or min(filter(None, limits)), "tokens"
        filler = getattr(self._config, "pad_token_id", None)
        filler = tokenizer.pad_token_id or 0 if filler is None or filler < 0 else filler
        self.layout.pads = {"input_ids": filler, "decoder_input_ids": filler, "attention_mask": 0, "token_type_ids": 0}
        # In a single pass, padding in front would shift the positions of a model that reads left to right.
        self.layout.pad_left = tokenizer.padding_side == "left" and self._config.model_type == "xlnet"
        self._vocabulary = getattr(self._config.get_text_config(), "vocab_size", None)

    def encode(self, given: Any, label: Any) -> Encoded:
        texts, limit = given if isinstance(given, tuple) else (given,), self.layout.limit
        if not self._tokens.is_fast or self.layout.kind != "token classes":
            texts = tuple(" ".join(each) if isinstance(each, list) else each for each in texts)
        is_tagged = label is not None and self._classes and self.layout.kind == "token classes"
        if is_tagged and isinstance(texts[0], str):
            texts = (texts[0].split(),)
        asked = {"is_split_into_words": isinstance(texts[0], list), "return_attention_mask": True}
        made = self._tokens(*texts, truncation=True, max_length=limit, **asked)
        ids = made["input_ids"]
        if not ids or (self._vocabulary and max(ids) >= self._vocabulary):
            raise UsageError("its text gives no tokens that the model has. Check the text and the tokenizer.")
        arrays = {name: value.astype("int64")[None] for name, value in self._taken(made).items()}
        row = Encoded(((), arrays), length=len(ids))
        row.was_cut = len(ids) == limit and len(self._tokens(*texts, verbose=False, **asked)["input_ids"]) > len(ids)
        if "decoder_input_ids" in self._architecture.inputs:
            self._add_target(row, ids, label)
        elif self.layout.kind == "language model":
            row.label, row.ends = ids[1:], [end for _, end in made.encodings[0].offsets] if made.encodings else None
        elif is_tagged:
            row.label = self._tags(made, len(texts[0]), label)
        else:
            row.label = self._class_of(label)
        return row

    def _add_target(self, row: Encoded, ids: list[int], label: Any) -> None:
        """The decoder is fed the label's text; or, without one, the input's."""
        is_text = isinstance(label, str) and not label.isdecimal()
        target = (
            self._tokens(text_target=label, truncation=True, max_length=self.layout.limit)["input_ids"]
            if is_text
            else ids
        )
        start = last_id(getattr(self._config, "decoder_start_token_id", None)) or 0
        row.inputs[1]["decoder_input_ids"] = numpy.array([[start, *target[:-1]]], "int64")
        row.label = target if is_text else None

    def _tags(self, made: Any, words: int, label: Any) -> list[int]:
        """A word's tag goes to its first token."""
        tags = label.split() if isinstance(label, str) else label
        if not isinstance(tags, list) or len(tags) != words or not made.encodings:
            raise UsageError(f"its {words} words need a label each. Give those, or --column label=none.")
        numbers, owners = [self._class_of(tag) or 0 for tag in tags], made.word_ids()
        return [UNSCORED if own is None or own == last else numbers[own] for last, own in zip([None, *owners], owners)]


class _Images(_Encoder):
    role = "image"

    def _load(self) -> None:
        self._processor = self.processor = self._pretrained("AutoImageProcessor", "image processor")
        self.layout.pads, self.reading["pooling"] = {"pixel_values": 0, "pixel_mask": 0}, "cls"

    def encode(self, given: Any, label: Any) -> Encoded:
        side = self._case.image_size
        image = image_of(given)
        asked = {"do_resize": False, "do_center_crop": False} if side else {}
        made = self._processor(image.resize((side, side)) if side else image, return_tensors="pt", **asked)
        return Encoded(((), self._taken(made)), self._class_of(label))


class _Sound(_Encoder):
    role = "audio"

    def _load(self) -> None:
        self._extractor = self.processor = self._pretrained("AutoFeatureExtractor", "feature extractor")
        self._name, self._longest = str(self._architecture.audio_input), inputs.fixed_seconds(self._architecture)
        self.layout.pads = {} if self._longest else {self._name: 0, "attention_mask": 0}
        self.layout.unit, self.reading["pooling"] = "" if self._longest else "samples", "mean"
        self._start: list[int] = []
        if self.layout.kind != "transcripts":
            return
        self._tokens = self.tokenizer = tokenizer = self._tokenizer()
        if "decoder_input_ids" not in self._architecture.inputs:
            words = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
            spelt = {
                **dict.fromkeys(tokenizer.all_special_tokens, ""),
                getattr(tokenizer, "word_delimiter_token", "|"): " ",
            }
            self.reading["letters"] = [spelt.get(word, word).replace("\u2581", " ") for word in words]
            return
        settings = self._settings("generation_config.json") or {}
        self._start = [last_id(self._config.decoder_start_token_id) or 0]
        # Whisper is told its task. The place after its start is for the language, which it finds out itself.
        languages = sorted(settings.get("lang_to_id", {}).values()) if settings.get("is_multilingual") else []
        self._start += [languages[0], settings["task_to_id"]["transcribe"]] if languages else []
        self._start += [settings["no_timestamps_token_id"]] if "no_timestamps_token_id" in settings else []
        self.layout.pads["decoder_input_ids"] = end = last_id(self._config.eos_token_id) or 0
        self.layout.limit = sizes.limits_of(self._architecture).decoder_seq
        self.reading.update(
            tokenizer=tokenizer.backend_tokenizer.to_str(), start=self._start, end=end, languages=languages,
            never=settings.get("suppress_tokens") or [], never_first=settings.get("begin_suppress_tokens") or [],
        )  # fmt: skip

    def encode(self, given: Any, label: Any) -> Encoded:
        samples = sound_of(given, rate := self._extractor.sampling_rate)
        arrays = self._taken(self._extractor(samples, sampling_rate=rate, return_tensors="np"))
        arrays = {name: each.astype("float32" if name == self._name else "int64") for name, each in arrays.items()}
        seconds = min(len(samples) / rate, self._longest or numpy.inf)
        row = Encoded(((), arrays), self._class_of(label), length=len(samples), seconds=seconds)
        row.was_cut = seconds < len(samples) / rate
        if self.layout.kind == "transcripts" and label is not None:
            row.label = str(label)
        if self._start:
            said = self._tokens(f" {row.label}", add_special_tokens=False)["input_ids"] if row.label else []
            arrays["decoder_input_ids"] = numpy.array([[*self._start, *said][: self.layout.limit]], "int64")
        return row
