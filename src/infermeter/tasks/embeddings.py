"""Embeddings. The answer is the final vector, and it is judged by its cosine and its nearest neighbours."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy

from infermeter.tasks.common.scores import sigmoid
from infermeter.tasks.common.search import start_tokens
from infermeter.tasks.common.texts import texts_of
from infermeter.tasks.common.types import DECODER_INPUT
from infermeter.tasks.interface import CannotAnswer, Model, Prepared, Reply, Score, Task

#: The files in which sentence-transformers lists a model's steps, and sets up its texts and its prompts.
STEPS_FILE = "modules.json"
TEXT_FILE = "sentence_bert_config.json"
PROMPTS_FILE = "config_sentence_transformers.json"
#: The kinds of step that have a `model.safetensors` of their own.
STEPS_WITH_WEIGHTS = ("Dense", "LayerNorm")
#: An export that holds all of those steps gives the final vector under this name.
_FINAL_OUTPUT = "sentence_embedding"

_NEIGHBOURS = 5
_GALLERY_SIZE = 100
_MIN_GALLERY_SIZE = 20

#: Older configs turn each pooling mode on with a flag. The modes are joined in this order.
_MODES_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
#: Each takes the tokens' states, and the tokens' positions counted from 1.
_POOLINGS: dict[str, Callable[[Any, Any], Any]] = {
    "cls": lambda states, positions: states[0],
    "max": lambda states, positions: states.max(0),
    "mean": lambda states, positions: states.mean(0),
    "mean_sqrt_len_tokens": lambda states, positions: states.sum(0) / math.sqrt(len(states)),
    "weightedmean": lambda states, positions: numpy.average(states, 0, positions),
    "lasttoken": lambda states, positions: states[-1],
}
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "Identity": lambda vector: vector,
    "Tanh": numpy.tanh,
    "ReLU": lambda vector: numpy.maximum(vector, 0),
    "Sigmoid": sigmoid,
    "SiLU": lambda vector: vector * sigmoid(vector),
    "GELU": lambda vector: vector * (1 + numpy.vectorize(math.erf)(vector / math.sqrt(2))) / 2,
}


def read_json(path: Path) -> Any:
    """Return what one of a model's JSON files holds, or an empty mapping if there is no such file."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


def step_kind(step: dict[str, Any]) -> str:
    """Return the kind of an entry of `modules.json`, such as `Pooling`."""
    return str(step.get("type", "")).rpartition(".")[2]


class Embeddings(Task):
    """Answers with a vector, after every step of the model's `modules.json`.

    A model without that file is pooled by the mean of its tokens. For an image, the first token is taken.
    """

    name = "embeddings"
    compares_inputs = True

    @cached_property
    def _steps(self) -> list[dict[str, Any]]:
        """The entries of `modules.json`."""
        return list(read_json(self.folder / STEPS_FILE))

    @cached_property
    def _prompt(self) -> str:
        """The text that the model puts before each input."""
        config = read_json(self.folder / PROMPTS_FILE)
        return str(config.get("prompts", {}).get(config.get("default_prompt_name")) or "")

    @cached_property
    def _lowers_case(self) -> bool:
        """Whether texts are put in lower case before the tokenizer gets them."""
        return bool(read_json(self.folder / TEXT_FILE).get("do_lower_case"))

    def predicts_answers(self) -> bool:
        """Return whether the model says how it is pooled. Otherwise its users expect each token's state."""
        return bool(self._steps)

    def packages(self) -> list[str]:
        """Return the distributions that preparing needs, and the one that reads the weights of a step."""
        has_weights = any(step_kind(step) in STEPS_WITH_WEIGHTS for step in self._steps)
        return [*super().packages(), "safetensors"] if has_weights else super().packages()

    def prepare(self, given: Any) -> Prepared:
        """Prepare an input. A text gets the model's default prompt."""
        if self.settings.reads == "text":
            first, *rest = texts_of(given)
            given = [text.lower() if self._lowers_case else text for text in (self._prompt + first, *rest)]
        prepared = super().prepare(given)
        if DECODER_INPUT in self.settings.inputs:  # The states are then the decoder's, which is fed the same text.
            arrays = prepared.pieces[0].arrays
            start = start_tokens(self.settings.generation)
            text_tokens = arrays["input_ids"][0, :-1].tolist() if "input_ids" in arrays else []
            arrays[DECODER_INPUT] = numpy.array([start + text_tokens], "int64")
        return prepared

    def read_label(self, label: Any, given: Any) -> None:
        """Return None, as a vector cannot be held against a label."""

    def answer(self, prepared: Prepared, model: Model) -> Any:
        """Return the final vector, in float32."""
        outputs = model.outputs(prepared.pieces[0])
        if _FINAL_OUTPUT in outputs.arrays:
            vector = outputs.arrays[_FINAL_OUTPUT]
        else:
            vector = outputs.get("last_hidden_state").astype("float32", copy=False)
            for step in self._pipeline:
                vector = step(vector)
        return numpy.array(vector[: self._width], "float32")

    @cached_property
    def _width(self) -> int | None:
        """The number of dimensions that the model keeps of its vector, if it keeps only the first ones."""
        width: int | None = read_json(self.folder / PROMPTS_FILE).get("truncate_dim")
        return width

    @cached_property
    def _pipeline(self) -> list[Callable[[Any], Any]]:
        """The functions that take the model's output to the final vector, in order."""
        if not self._steps:
            usual = {"pooling_mode": "cls" if self.settings.reads == "image" else "mean"}
            return [partial(self._pool, read_json(self.folder / "1_Pooling" / "config.json") or usual)]
        kinds = list(map(step_kind, self._steps))
        if "Pooling" not in kinds:
            raise CannotAnswer(f"the model's {STEPS_FILE} has no Pooling step. Wrap the whole model in a factory")
        return [self._load_step(step) for step in self._steps if step_kind(step) not in ("Transformer", "Dropout")]

    def _load_step(self, step: dict[str, Any]) -> Callable[[Any], Any]:
        """Return the function for one entry of `modules.json`."""
        kind = step_kind(step)
        folder = self.folder / Path(step.get("path", "")).name
        if kind in ("Pooling", "Dense") and not (folder / "config.json").is_file():
            raise CannotAnswer(f"the model's step {folder.name} has no config.json. Put it beside the model")
        if kind == "Pooling":
            return partial(self._pool, read_json(folder / "config.json"))
        if kind == "Normalize":
            return lambda vector: vector / max(numpy.linalg.norm(vector), 1e-12)
        if kind == "Dense":
            return _load_dense(read_json(folder / "config.json"), _read_weights(folder))
        if kind == "LayerNorm":
            return partial(_layer_norm, _read_weights(folder))
        raise CannotAnswer(f"the model has the step {kind}, which infermeter lacks. Wrap the whole model in a factory")

    def _pool(self, config: dict[str, Any], states: Any) -> Any:
        """Return one vector for all the tokens' states. Several modes of pooling are joined end to end."""
        if states.ndim == 1:  # The export has pooled them.
            return states
        if states.ndim > 2:  # These are channels over an image.
            return states.reshape(len(states), -1).mean(1)
        modes = config.get("pooling_mode") or [mode for flag, mode in _MODES_BY_FLAG.items() if config.get(flag)]
        modes = [modes] if isinstance(modes, str) else modes or ["mean"]
        for mode in set(modes) - _POOLINGS.keys():
            raise CannotAnswer(f"the model pools by {mode}, which infermeter lacks. Wrap the whole model in a factory")
        skipped = 0 if config.get("include_prompt", True) else self._prompt_length
        positions = numpy.arange(1, len(states) + 1)
        return numpy.concatenate([_POOLINGS[mode](states[skipped:], positions[skipped:]) for mode in modes])

    @cached_property
    def _prompt_length(self) -> int:
        """The number of tokens up to the end of the prompt."""
        if not self._prompt:
            return 0
        encoding = self.texts.fast.encode(self._prompt.lower() if self._lowers_case else self._prompt)
        return int(len(encoding) - encoding.special_tokens_mask[-1])

    def collect(self, answers: list[Any]) -> Any:
        """Return the vectors as the rows of one array."""
        return numpy.stack(answers)

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Return the cosine of the two vectors, if they have one width."""
        ours, theirs = baseline.answer, candidate.answer
        score = Score()
        if ours.shape == theirs.shape:
            cosine = 1.0 if (ours == theirs).all() else min(1.0, _unit_length(ours) @ _unit_length(theirs))
            score.add("cosine", 1, cosine)
        return score

    def add_set_measures(self, scores: list[Score], answers: list[tuple[Any, Any]]) -> None:
        """Add the share of each input's nearest neighbours, among a gallery of inputs, that both sides find."""
        for start in range(0, len(answers), _GALLERY_SIZE):
            gallery = answers[start : start + _GALLERY_SIZE]
            if len(gallery) < _MIN_GALLERY_SIZE:
                break
            ours, theirs = (_nearest_neighbours(numpy.stack(vectors)) for vectors in zip(*gallery))
            for score, our_neighbours, their_neighbours in zip(scores[start:], ours, theirs):
                score.add("neighbours", 1, len(our_neighbours & their_neighbours) / _NEIGHBOURS)

    def show(self, answer: Any) -> str:
        """Return nothing, as a vector tells a person nothing."""
        return ""


def _read_weights(folder: Path) -> dict[str, Any]:
    """Return the weights of one step by name."""
    from safetensors.numpy import load_file

    path = folder / "model.safetensors"
    if not path.is_file():
        raise CannotAnswer(f"the model's step {folder.name} has no model.safetensors. Put it beside the model")
    return {name: weight.astype("float32") for name, weight in load_file(path).items()}


def _load_dense(config: dict[str, Any], weights: dict[str, Any]) -> Callable[[Any], Any]:
    """Return the function of a Dense step: a linear layer with an activation, and perhaps a shortcut around both."""
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in _ACTIVATIONS or config.get("module_input_name", _FINAL_OUTPUT) != _FINAL_OUTPUT:
        raise CannotAnswer(
            "the model has a kind of Dense step that infermeter lacks. Wrap the whole model in a factory"
        )

    def dense(vector: Any) -> Any:
        result = _ACTIVATIONS[activation](weights["linear.weight"] @ vector + weights.get("linear.bias", 0))
        if config.get("use_residual"):
            result = result + (weights["residual.weight"] @ vector if "residual.weight" in weights else vector)
        return result

    return dense


def _layer_norm(weights: dict[str, Any], vector: Any) -> Any:
    """Apply a LayerNorm step, with torch's usual epsilon."""
    return (vector - vector.mean()) / numpy.sqrt(vector.var() + 1e-5) * weights["norm.weight"] + weights["norm.bias"]


def _unit_length(vectors: Any) -> Any:
    """Return vectors scaled to length 1 along the last axis. One that is zero or not finite becomes zero."""
    with numpy.errstate(all="ignore"):
        wide = vectors.astype("float64")
        return numpy.nan_to_num(wide / numpy.linalg.norm(wide, axis=-1, keepdims=True), posinf=0, neginf=0)


def _nearest_neighbours(vectors: Any) -> list[set[int]]:
    """Return, for each row, the numbers of the other rows that are nearest to it by cosine."""
    units = _unit_length(vectors)
    cosines = units @ units.T
    numpy.fill_diagonal(cosines, -2)
    return list(map(set, numpy.argsort(-cosines, 1, kind="stable")[:, :_NEIGHBOURS].tolist()))
