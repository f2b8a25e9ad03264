"""Every step of `modules.json` is taken as sentence-transformers takes it."""

import json
from pathlib import Path

import numpy
import pytest
import tiny_models
import torch
import transformers
from judged_sides import judged_answers, saved_script, write_rows
from real_models import edit_json
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from infermeter.errors import Unsupported

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "Good", "bad", "film", "a", "very", "query", ":"]
TEXTS = ["Good", "a very very bad film", "Good film", "bad " * 30]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def write_model(*steps, **settings):
    torch.manual_seed(0)
    config = tiny_models.bert()
    config.initializer_range = 0.5
    transformers.BertModel(config).save_pretrained("base")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False, model_max_length=128).save_pretrained("base")
    SentenceTransformer(modules=[modules.Transformer("base"), *steps], **settings).save(
        "model", create_model_card=False
    )


def assert_as_the_library(found=None):
    found = judged_answers("model", write_rows(TEXTS), batch=3) if found is None else found
    numpy.testing.assert_allclose(found, SentenceTransformer("model").encode(TEXTS), atol=2e-5)


def test_all_pooling_modes_at_once():
    write_model(modules.Pooling(32, MODES[::-1]))
    assert_as_the_library()


def test_the_older_files_with_flags_lower_case_and_a_length():
    write_model(modules.Pooling(32))
    flags = {f"pooling_mode_{name}": True for name in ("mean_sqrt_len_tokens", "cls_token", "max_tokens")}
    Path("model/1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 32, **flags}))
    Path("model/sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 9, "do_lower_case": True}))
    edit_json("model/config.json", architectures=["BertForMaskedLM"])
    assert_as_the_library()


@pytest.mark.parametrize("includes_prompt", [True, False])
def test_a_default_prompt(includes_prompt):
    pooling = modules.Pooling(32, MODES, include_prompt=includes_prompt)
    write_model(pooling, prompts={"query": "query: "}, default_prompt_name="query")
    assert_as_the_library()


def later_steps():
    dense = [modules.Dense(32, 16), modules.Dense(16, 8, False, torch.nn.GELU(), use_residual=True)]
    return [modules.Pooling(32), *dense, modules.Dropout(), modules.LayerNorm(8), modules.Normalize()]


def test_steps_after_pooling_with_weights_in_either_format():
    from safetensors.torch import load_file

    write_model(*later_steps())
    weights = Path("model/2_Dense/model.safetensors")
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    assert_as_the_library()


@pytest.mark.slow
def test_a_saved_export_takes_the_steps_and_can_be_measured_again():
    write_model(*later_steps())
    assert_as_the_library(saved_script("model", runtime="onnxruntime").load()(TEXTS))
    assert_as_the_library(judged_answers("out/model.onnx", write_rows(TEXTS), runtime="onnxruntime"))


def test_a_step_that_is_not_known_is_never_left_out():
    write_model(modules.Pooling(32), modules.Normalize())
    steps = Path("model/modules.json")
    steps.write_text(steps.read_text().replace("normalize.Normalize", "Whitening"))
    with pytest.raises(Unsupported, match="the step Whitening"):
        saved_script("model")
