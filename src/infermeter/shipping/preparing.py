"""A model's tokenizer or processor as files, and the pieces of the script that use them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.data.batches import Batches
from infermeter.errors import Unsupported
from infermeter.shipping.script import OUTPUTS_AS_THEY_ARE, Piece

_TEXTS = """
def load_preparation():
    tokenizer = Tokenizer.from_file(str(HERE / "tokenizer.json"))
    tokenizer.enable_truncation(**TRUNCATION)
    tokenizer.enable_padding(**PADDING)

    def prepare(texts):
        texts = [text if isinstance(text, str) else tuple(text) for text in texts]{pairs}
        made = tokenizer.encode_batch(texts)
        return {{name: np.array([getattr(one, part) for one in made], dtype) for name, (part, dtype) in PARTS.items()}}

    return prepare
"""
_NO_PAIRS = """
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("It was saved without token_type_ids. For pairs, measure it with --data of pairs.")"""
_SLOW_TEXTS = """
def load_preparation():
    tokenizer = transformers.AutoTokenizer.from_pretrained(HERE, **TOKENIZER)

    def prepare(texts):
        texts = [text if isinstance(text, str) else tuple(text) for text in texts]{pairs}
        made = tokenizer(texts, padding=True, truncation=True, return_tensors="np", **SIZES)
        return {{name: made[name].astype(dtype) for name, (_, dtype) in PARTS.items()}}

    return prepare
"""
_IMAGES = '''
def read_image(given):
    """A path, a PIL image, or an array of bytes."""
    if isinstance(given, (str, Path)):
        given = ImageOps.exif_transpose(Image.open(given))
    image = given if isinstance(given, Image.Image) else Image.fromarray(np.asarray(given))
    if image.mode.startswith("I;16"):  # converting would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    return image.convert("RGB"){resize}


def load_preparation():
    processor = getattr(transformers, PROCESSOR).from_pretrained(HERE)

    def prepare(images):
        made = [processor(read_image(each){as_it_is}) for each in images]
        return {{name: stacked([np.asarray(each[name][0], dtype) for each in made]) for name, dtype in INPUTS.items()}}

    return prepare
'''
_SOUND = '''
def read_sound(given, rate):
    """A path, or samples from -1 to 1 that have this rate already."""
    samples, own = given, rate
    if isinstance(given, (str, Path)):
        try:
            with wave.open(str(given)) as file:
                if file.getsampwidth() != 2:
                    raise wave.Error
                samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
                samples, own = samples.reshape(-1, file.getnchannels()), file.getframerate()
        except wave.Error:
            import soundfile  # for all but 16-bit WAV files

            samples, own = soundfile.read(given, dtype="float32")
    samples = np.asarray(samples)
    samples = samples if samples.ndim == 1 else samples.mean(np.argmin(samples.shape))
    if own != rate:
        count = max(1, round(len(samples) * rate / own))
        samples = np.fft.irfft(np.fft.rfft(samples), count) * (count / len(samples))
    return samples.astype("float32")


def load_preparation():
    extractor = getattr(transformers, PROCESSOR).from_pretrained(HERE)
    rate = extractor.sampling_rate

    def prepare(clips):
        made = [extractor(read_sound(each, rate), sampling_rate=rate, return_tensors="np") for each in clips]
        return {name: stacked([each[name][0].astype(dtype) for each in made]) for name, dtype in INPUTS.items()}

    return prepare
'''
_POOLED = '''
def answer(run, arrays):
    """One embedding for each input, pooled as the model's own config says."""
    states = run(arrays)["last_hidden_state"].astype("float32")
    mask = arrays.get("attention_mask", np.ones(states.shape[:2]))[:, :, None].astype("float32")
    pooled = {pooling}{normalised}
    return {{"embedding": pooled}}
'''
_POOLINGS = {
    "cls": "states[:, 0]",
    "mean": "(states * mask).sum(1) / mask.sum(1)",
    "max": "np.where(mask, states, -np.inf).max(1)",
    "lasttoken": "states[np.arange(len(states)), mask.cumsum(1).argmax(1)[:, 0]]",
    "weightedmean": "(states * mask.cumsum(1) * mask).sum(1) / (mask.cumsum(1) * mask).sum(1)",
}
_DECODED = '''
def answer(run, arrays):
    """A text for each input, by greedy search. Each token takes a pass through the whole model."""

    def scores(ids):
        return run({{**arrays, "decoder_input_ids": ids}})["logits"].astype("float32")

    ids = np.tile(START, (len(next(iter(arrays.values()))), 1)){language}
    ended = np.zeros(len(ids), bool)
    while not ended.all() and ids.shape[1] < MOST_DECODED:
        last = scores(ids)[:, -1]
        last[:, NEVER + NEVER_FIRST * (ids.shape[1] == len(START))] = -np.inf
        ids = np.column_stack([ids, np.where(ended, END, last.argmax(-1))])
        ended |= ids[:, -1] == END
    texts = Tokenizer.from_file(str(HERE / "tokenizer.json")).decode_batch(ids[:, len(START) :].tolist())
    return {{"text": np.array([text.strip() for text in texts])}}
'''
_LANGUAGE = "\n    ids[:, 1] = np.array(LANGUAGES)[scores(ids)[:, 0, LANGUAGES].argmax(-1)]"
_PARTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_TOKENIZERS = ("from tokenizers import Tokenizer",)
_MOST_DECODED = 256


def pieces(case: Case, encoder: Any, batches: Batches, types: dict[str, str], folder: Path) -> tuple[str, list[Piece]]:
    """What the script takes, in words; and its pieces. `types` are those of the model's inputs."""
    role, own = getattr(encoder, "role", "text"), {n: t for n, t in types.items() if n != "decoder_input_ids"}
    for part in filter(None, (getattr(encoder, name, None) for name in ("config", "tokenizer", "processor"))):
        part.save_pretrained(folder) if hasattr(part, "save_pretrained") else part.save(str(folder / "tokenizer.json"))
    for name, settings in encoder.reading.get("files", {}).items():  # so that the folder can be measured again
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(settings, indent=2))
    last = _decoded(encoder) if own != types else _pooled(encoder)
    if role == "text":
        makes_types = "token_type_ids" in batches.index.names and "token_type_ids" not in types
        return "texts" + " or pairs of texts" * (not makes_types), [
            _texts(case, encoder, batches, own, makes_types),
            last,
        ]
    constants = {"PROCESSOR": type(encoder.processor).__name__, "INPUTS": own}
    if role == "audio":
        return "sound files", [
            Piece(_SOUND, ("import transformers", "import wave"), constants, ("transformers", "soundfile")),
            last,
        ]
    side = case.image_size
    source = _IMAGES.format(
        resize=f".resize(({side}, {side}))" * bool(side),
        as_it_is=", do_resize=False, do_center_crop=False" * bool(side),
    )
    backend = () if type(encoder.processor).__name__.endswith("Pil") else ("torch", "torchvision")
    imports = ("import transformers", "from PIL import Image, ImageOps")
    return "image files", [Piece(source, imports, constants, ("transformers", "pillow", *backend)), last]


def _texts(case: Case, encoder: Any, batches: Batches, types: dict[str, str], refuses_pairs: bool) -> Piece:
    layout, tokenizer, pairs = batches.layout, encoder.tokenizer, _NO_PAIRS * refuses_pairs
    multiple = {"pad_to_multiple_of": batches.batching.multiple} if batches.batching.multiple > 1 else {}
    constants: dict[str, Any] = {"PARTS": {name: [_PARTS[name], dtype] for name, dtype in types.items()}}
    side = "left" if layout.pad_left else "right"
    if not getattr(tokenizer, "is_fast", True):
        constants["TOKENIZER"] = {"padding_side": side, "trust_remote_code": case.trust_remote_code}
        constants["SIZES"] = {"max_length": layout.limit, **multiple}
        packages = ("transformers", "sentencepiece")
        return Piece(_SLOW_TEXTS.format(pairs=pairs), ("import transformers",), constants, packages)
    constants["TRUNCATION"] = {"max_length": layout.limit, "direction": getattr(tokenizer, "truncation_side", "right")}
    constants["PADDING"] = {"pad_id": layout.pads["input_ids"], "direction": side, **multiple}
    return Piece(_TEXTS.format(pairs=pairs), _TOKENIZERS, constants, ("tokenizers",))


def _pooled(encoder: Any) -> Piece:
    """Only a model that comes with sentence-transformers' list of steps says how it is pooled."""
    steps = [name.rpartition(".")[2] for name in encoder.reading.get("steps", ())]
    if "Pooling" not in steps:
        return OUTPUTS_AS_THEY_ARE
    if {*steps} - {"Transformer", "Pooling", "Normalize"} or str(encoder.reading["pooling"]) not in _POOLINGS:
        note = "It gives each token's state. The model's own steps after that were not measured, and are not saved."
        return Piece(OUTPUTS_AS_THEY_ARE.source, notes=(note,))
    normalised = "\n    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)" * ("Normalize" in steps)
    return Piece(_POOLED.format(pooling=_POOLINGS[encoder.reading["pooling"]], normalised=normalised))


def _decoded(encoder: Any) -> Piece:
    from infermeter.sources.hub.architecture import last_id

    reading, config = encoder.reading, encoder.config
    if not encoder.tokenizer.is_fast:
        raise Unsupported("Its tokenizer has no tokenizer.json, which predict.py needs for its texts. Save one.")
    constants = {
        "START": reading.get("start") or [last_id(getattr(config, "decoder_start_token_id", None)) or 0],
        "END": reading.get("end", last_id(config.eos_token_id)),
        "MOST_DECODED": min(encoder.layout.limit or _MOST_DECODED, _MOST_DECODED),
        "NEVER": reading.get("never", []),
        "NEVER_FIRST": reading.get("never_first", []),
        **({"LANGUAGES": reading["languages"]} if reading.get("languages") else {}),
    }
    note = "It decodes without a cache, as the measured pass has none, so long outputs are slow."
    source = _DECODED.format(language=_LANGUAGE * ("LANGUAGES" in constants))
    return Piece(source, _TOKENIZERS, constants, ("tokenizers",), (note,))
