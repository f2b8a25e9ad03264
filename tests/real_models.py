"""A real model for each task, and ways to damage one. The tests and `benchmarks/tasks.py` both use them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
IMAGE_CLASSIFIER = "microsoft/resnet-50"
MULTI_LABEL = "unitary/toxic-bert"
REGRESSOR = "cross-encoder/stsb-distilroberta-base"
TAGGER = "dslim/bert-base-NER"
READER = "distilbert/distilbert-base-cased-distilled-squad"
EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TRANSLATOR = "google-t5/t5-small"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
CTC = "facebook/wav2vec2-base-960h"
DETECTOR = "facebook/detr-resnet-50"


def copy_of(model, folder):
    """Copy a model's files into a folder, and return that."""
    import huggingface_hub

    wanted = ["*.json", "*.txt", "*.model", "*.jinja", "model.safetensors"]
    source = model if Path(model).is_dir() else huggingface_hub.snapshot_download(model, allow_patterns=wanted)
    return Path(shutil.copytree(source, folder))


def damaged(model, folder, noise):
    """Write a copy of a model whose matrices have noise of this share of their deviation, and return its folder."""
    import torch
    from safetensors.torch import load_file, save_file

    file = copy_of(model, folder) / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    generator = torch.Generator().manual_seed(0)
    for weight in weights.values():
        if weight.ndim >= 2 and weight.is_floating_point():
            weight += noise * weight.std() * torch.randn(weight.shape, generator=generator)
    save_file(weights, file, {"format": "pt"})
    return str(folder)


def detr_without_timm(folder, shortest_edge):
    """Write DETR with its own weights in transformers' ResNet, as its usual backbone needs timm. Return the folder."""
    from safetensors.torch import load_file, save_file

    folder = copy_of(DETECTOR, folder)
    renamings = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
        r"layer(\d)\.(\d)": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers.{match[2]}",
        r"\.conv(\d)": lambda match: f".layer.{int(match[1]) - 1}.convolution",
        r"\.bn(\d)": lambda match: f".layer.{int(match[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    }
    weights = {}
    for name, weight in load_file(folder / "model.safetensors").items():
        for pattern, replacement in renamings.items() if "backbone" in name else ():
            name = re.sub(pattern, replacement, name)
        weights[name] = weight.clone()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    backbone = {"model_type": "resnet", "out_features": ["stage1", "stage2", "stage3", "stage4"]}
    edit_json(folder / "config.json", backbone=None, use_timm_backbone=False, backbone_config=backbone)
    edit_json(folder / "preprocessor_config.json", size={"shortest_edge": shortest_edge, "longest_edge": 1333})
    return str(folder)


def edit_json(path, **changes):
    """Set some keys of a JSON file, which need not exist yet."""
    path = Path(path)
    path.write_text(json.dumps({**(json.loads(path.read_text()) if path.exists() else {}), **changes}))


def speak(text, path):
    """Have espeak-ng speak a text into a WAV file of 22,050 samples a second. Return its samples at 16,000."""
    import soundfile
    import soxr

    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", str(path), "--", text], check=True)
    samples, rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, rate, 16_000)
