"""Sets up the folder and the settings for the task of a transformers model."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import transformers

from infermeter.core.spec.case import Case
from infermeter.core.spec.registry import flag
from infermeter.data.model_files import MAX_TEXT_TOKENS, ModelFiles, copy_embedding_steps, copy_file
from infermeter.errors import UsageError
from infermeter.sources.hub import files, inputs, sizes
from infermeter.sources.hub.architecture import Architecture
from infermeter.sources.hub.quiet import quietly, short_message
from infermeter.sources.hub.tasks import FEATURES
from infermeter.tasks.common import search
from infermeter.tasks.common.texts import TOKEN_INPUTS
from infermeter.tasks.common.types import DECODER_INPUT
from infermeter.tasks.interface import Settings

_SPEECH = "automatic-speech-recognition"
#: The keys of a generation config that say how Whisper begins a transcript, or that the model would sample.
_OTHER_GENERATION_KEYS = (
    "do_sample", "forced_decoder_ids", "is_multilingual", "lang_to_id", "language", "no_timestamps_token_id", "task",
    "task_to_id",
)  # fmt: skip


def write_hub_files(case: Case, architecture: Architecture, folder: Path) -> ModelFiles:
    """Write a model's config, and its tokenizer or processor, into a folder. Refuse a model that no task can feed."""
    main_inputs = set(architecture.inputs) - {DECODER_INPUT}
    reads_pictures = "pixel_values" in main_inputs and DECODER_INPUT in architecture.inputs
    if len(main_inputs) > 1 or reads_pictures or architecture.task == "multiple-choice":
        raise UsageError(
            f"--data cannot prepare the inputs of {case.model} ({architecture.task}). "
            "Load it in a factory, and yield its inputs from --data file.py:function."
        )
    for name in ("decoder_seq", "audio_seconds"):
        if getattr(case, name):
            raise UsageError(f"{flag(name)} sizes synthetic inputs, and --data has its own sizes. Leave it out.")

    config = architecture.config
    settings = Settings(
        labels=[str(name) for _, name in sorted((getattr(config, "id2label", None) or {}).items())],
        trust_remote_code=case.trust_remote_code,
        vocabulary_size=getattr(config.get_text_config(), "vocab_size", None),
    )
    with quietly():
        config.save_pretrained(folder)
        if "input_ids" in main_inputs:
            _set_up_texts(case, architecture, folder, settings)
        elif "pixel_values" in main_inputs:
            _set_up_processor(case, architecture, folder, settings, "image")
        else:
            _set_up_processor(case, architecture, folder, settings, "audio")
        if architecture.task == _SPEECH:
            _write_tokenizer(case, architecture, folder, settings)
            copy_file(partial(_find_file, architecture), "normalizer.json", folder)
    has_decoder = DECODER_INPUT in architecture.inputs
    if has_decoder:
        settings.inputs.append(DECODER_INPUT)
    if has_decoder or architecture.task == "text-generation":
        limits = sizes.limits_of(architecture)
        settings.max_positions = limits.decoder_seq if has_decoder else limits.seq
        _set_up_generation(case, architecture, settings)
    return ModelFiles(folder, settings, architecture.task, getattr(config, "problem_type", None), takes_torch=True)


def _is_in_memory_only(architecture: Architecture) -> bool:
    """Return whether the user's own code made the model, so that it has no folder."""
    return architecture.location.folder == Path()


def _find_file(architecture: Architecture, name: str) -> Path | None:
    """Return the path of one of a model's small files, or None."""
    return None if _is_in_memory_only(architecture) else files.optional_file(architecture.location, name)


def _load(case: Case, architecture: Architecture, auto_class: Any, what: str, name: str | None = None) -> Any:
    """Load a model's tokenizer or processor, or that of `name`. Raise `UsageError` if it does not load."""
    location = architecture.location
    is_folder = location.commit is None and not _is_in_memory_only(architecture)
    own_name = str(location.folder) if is_folder else location.name
    try:
        revision = None if name else location.commit
        return auto_class.from_pretrained(name or own_name, revision=revision, trust_remote_code=case.trust_remote_code)
    except Exception as error:  # It may be a missing file, a missing package or the network.
        raise UsageError(
            f"--data needs the {what} of {case.model}, which does not load: {short_message(error)}"
        ) from None


def _write_tokenizer(case: Case, architecture: Architecture, folder: Path, settings: Settings) -> Any:
    """Write the model's tokenizer, or that of `--tokenizer`, into a folder, and return it."""
    if case.tokenizer and case.tokenizer.endswith(".json"):
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=case.tokenizer)
    else:
        tokenizer = _load(case, architecture, transformers.AutoTokenizer, "tokenizer", case.tokenizer)
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:  # transformers makes up such a one if it finds no files.
        raise UsageError(f"--data needs the tokenizer of {case.model}, which has none. Save one beside it.")
    tokenizer.save_pretrained(folder)
    settings.has_slow_tokenizer = not (tokenizer.is_fast and (folder / "tokenizer.json").is_file())
    if architecture.skeleton.can_generate():
        settings.tidies_spaces = bool(tokenizer.clean_up_tokenization_spaces)
    return tokenizer


def _set_up_texts(case: Case, architecture: Architecture, folder: Path, settings: Settings) -> None:
    """Write the tokenizer of a model that reads texts, and fill in the settings for those."""
    config = architecture.config
    tokenizer = _write_tokenizer(case, architecture, folder, settings)
    limits = [sizes.limits_of(architecture).seq, tokenizer.model_max_length, MAX_TEXT_TOKENS]
    if architecture.task == FEATURES:
        own_limit = copy_embedding_steps(partial(_find_file, architecture), folder)
        _convert_step_weights(architecture, folder)
        if own_limit:  # sentence-transformers puts this in the place of the tokenizer's limit.
            limits[1] = own_limit
    made_inputs = {"input_ids", "attention_mask", *tokenizer.model_input_names}
    settings.inputs = [name for name in TOKEN_INPUTS if name in made_inputs & architecture.parameters]
    settings.max_tokens = case.seq or min(filter(None, limits))
    pad_token = getattr(config, "pad_token_id", None)
    settings.pad_token = pad_token if pad_token is not None and pad_token >= 0 else tokenizer.pad_token_id or 0
    settings.mask_token = tokenizer.mask_token_id
    # In a single pass, padding in front would shift the positions of a model that reads left to right.
    settings.pads_left = tokenizer.padding_side == "left" and config.model_type == "xlnet"
    settings.cuts_left = tokenizer.truncation_side == "left"
    if architecture.task == "text-generation":
        settings.options["chats"] = bool(tokenizer.chat_template)
    elif architecture.task == "text2text-generation" and not settings.has_slow_tokenizer:
        _add_target_frame(tokenizer, settings)


def _add_target_frame(tokenizer: Any, settings: Settings) -> None:
    """Note the special tokens around an answer, where those differ from an input's by naming its language."""
    if getattr(tokenizer, "tgt_lang", None):
        made = tokenizer(text_target="a", return_special_tokens_mask=True)
        tokens, is_special = made["input_ids"], made["special_tokens_mask"]
        settings.options["target_frame"] = [
            tokens[: is_special.index(0)],
            tokens[len(tokens) - is_special[::-1].index(0) :],
        ]


def _convert_step_weights(architecture: Architecture, folder: Path) -> None:
    """Write the weights of each later step of an embedding model in float32 and as safetensors, which NumPy reads."""
    import torch
    from safetensors.torch import load_file, save_file

    for config_file in folder.glob("*/config.json"):
        step = config_file.parent
        if (step / "model.safetensors").is_file():
            weights = load_file(step / "model.safetensors")
        elif "Pooling" not in step.name and (pickled := _find_file(architecture, f"{step.name}/pytorch_model.bin")):
            weights = torch.load(pickled, map_location="cpu", weights_only=True)
        else:
            continue
        copies = {name: weight.float().contiguous().clone() for name, weight in weights.items()}
        save_file(copies, step / "model.safetensors")


def _set_up_processor(case: Case, architecture: Architecture, folder: Path, settings: Settings, reads: str) -> None:
    """Write the processor of a model that reads an `image` or `audio`, and fill in the settings for that."""
    if reads == "image":
        processor = _load(case, architecture, transformers.AutoImageProcessor, "image processor")
        settings.image_size = case.image_size
        names = ["pixel_values", "pixel_mask", "pixel_attention_mask", "spatial_shapes"]
    else:
        processor = _load(case, architecture, transformers.AutoFeatureExtractor, "feature extractor")
        settings.window_seconds = inputs.fixed_seconds(architecture)
        names = [str(architecture.audio_input), "attention_mask"]
    processor.save_pretrained(folder)
    settings.reads = reads
    settings.processor = type(processor).__name__
    settings.inputs = [
        name for name in dict.fromkeys([*names, *processor.model_input_names]) if name in architecture.parameters
    ]


def _set_up_generation(case: Case, architecture: Architecture, settings: Settings) -> None:
    """Fill in the model's generation config. Older models keep it in their `config.json`."""
    config = architecture.config
    if _is_in_memory_only(architecture):
        stored = architecture.skeleton.generation_config.to_diff_dict()
        for_task: dict[str, Any] = {}
    else:
        whole_config = files.read_config(architecture.location)
        stored = files.optional_json(architecture.location, "generation_config.json") or whole_config
        # T5's config says how it summarises, which `--task summarization` asks for.
        for_task = (whole_config.get("task_specific_params") or {}).get(case.task) or {}
        settings.options["prefix"] = for_task.get("prefix", "")
    special_tokens = {name: getattr(config, name, None) for name in ("decoder_start_token_id", "eos_token_id")}
    for source in (special_tokens, stored, for_task):
        for name in (*search.KNOWN, *_OTHER_GENERATION_KEYS):
            if source.get(name) is not None:
                settings.generation[name] = source[name]
