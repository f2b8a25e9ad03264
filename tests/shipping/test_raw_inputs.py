"""`--save` on transformers models, whose `predict.py` takes texts, images or sound."""

import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import tokenizers
import torch
import transformers
from command import QUICK
from PIL import Image
from saved_folders import predict

pytestmark = pytest.mark.slow
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a", "very"]
TEXTS = ["good", "a very very bad film", "a film", "very good film", "bad " * 300]


def bert(kind):
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, model_max_length=128)
    assert isinstance(tokenizer.backend_tokenizer.model, tokenizers.models.WordPiece)
    config = tiny_models.bert()
    config.initializer_range = 0.5  # with the usual small weights, all texts get nearly one answer
    torch.manual_seed(0)
    model = kind(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained("model")
    return model, lambda texts: tokenizer(texts, padding=True, truncation=True, return_tensors="pt")


def saved(cli, words):
    """The folders. They must work without the model's own."""
    results = cli.json(f"run ./model {words} --allow-different-outputs --save out {QUICK}")["results"]
    shutil.rmtree("model")
    return [each["setup"]["saved"]["folder"] for each in results]


def test_a_classifier_that_was_timed_on_made_up_inputs_takes_texts_and_pairs(cli):
    model, encode = bert(transformers.BertForSequenceClassification)
    pairs = [("good film", "a bad film"), ("a", "very good")]
    for folder in saved(cli, "--batch 2 --seq 8 --vs runtime=onnxruntime --vs runtime=openvino"):
        for given, rows in zip((TEXTS, pairs), predict(folder, TEXTS, pairs)):
            np.testing.assert_allclose(rows, model(**encode(given)).logits.detach(), atol=1e-3)


def test_torchao_quantises_the_same_layers_again(cli):
    model, encode = bert(transformers.BertForSequenceClassification)
    (folder,) = saved(cli, "--quantize weight-int8 --keep-float 'classifier|*.0.attention'")
    error = np.abs(predict(folder, TEXTS)[0] - model(**encode(TEXTS)).logits.detach().numpy()).max()
    assert 1e-4 < error < 0.5
    assert Path(folder, "predict.py").read_text().count("layer.0.attention") == 4
    assert "'set_inductor_config': False" in Path(folder, "predict.py").read_text()


def test_an_image_model_takes_files_of_any_size_and_mode(cli):
    model = transformers.ViTForImageClassification.from_pretrained(tiny_models.save("vit", "model", weights=True))
    (processor := transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})).save_pretrained("model")
    files = ["colour.png", "grey.png"]
    for file, shape in zip(files, ((40, 50, 3), (20, 70))):
        Image.fromarray(np.random.default_rng(0).integers(0, 256, shape, "uint8")).save(file)
    (rows,) = predict(*saved(cli, "--runtime onnxruntime"), files)
    pixels = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")
    np.testing.assert_allclose(rows, model(**pixels).logits.detach(), atol=1e-4)


def test_a_speech_model_takes_sound_files(cli):
    torch.manual_seed(0)
    (model := transformers.Wav2Vec2ForSequenceClassification(tiny_models.wav2vec2()).eval()).save_pretrained("model")
    (extractor := transformers.Wav2Vec2FeatureExtractor()).save_pretrained("model")
    samples = np.random.default_rng(0).integers(-3000, 3000, 12_000, "<i2")
    with wave.open("clip.wav", "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    (rows,) = predict(*saved(cli, ""), ["clip.wav"])
    expected = model(**extractor(samples / 32768, sampling_rate=16_000, return_tensors="pt")).logits
    np.testing.assert_allclose(rows, expected.detach(), atol=1e-5)
