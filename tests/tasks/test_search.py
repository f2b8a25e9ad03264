"""Our search gives the tokens of transformers' `generate`, for each setting of a generation config."""

import numpy
import pytest
import tiny_models
import torch
import transformers

from infermeter.tasks.common.decoders import PassDecoder, TransformersDecoder, with_tokens
from infermeter.tasks.common.search import Search
from infermeter.tasks.interface import CannotAnswer, Piece

#: With several end tokens among so few, sequences end at many different lengths.
COMMON = {"eos_token_id": [2, 5], "max_length": 14, "decoder_start_token_id": 2}
CONFIGS = {
    "greedy": {},
    "forced tokens": {"forced_bos_token_id": 0, "forced_eos_token_id": 2, "min_length": 14},
    "bans": {"bad_words_ids": [[3], [4, 4], [2]], "suppress_tokens": [6], "begin_suppress_tokens": [7, 8]},
    "penalties": {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 6},
    "beams": {"num_beams": 3},
    "beams that never stop early": {"num_beams": 2, "early_stopping": "never", "length_penalty": 1.5},
    "beams that prefer short answers": {"num_beams": 4, "length_penalty": -0.5, "renormalize_logits": True},
    "BART's": {
        "num_beams": 4,
        "early_stopping": True,
        "length_penalty": 2.0,
        "no_repeat_ngram_size": 3,
        "forced_bos_token_id": 0,
        "forced_eos_token_id": 2,
        "min_length": 6,
    },
}


def model_of(kind):
    config = tiny_models.TINY[kind]()
    config.update({"vocab_size": 16, "init_std": 0.3, "initializer_range": 0.3, "tie_word_embeddings": False})
    torch.manual_seed(0)
    model_class = transformers.AutoModelForSeq2SeqLM if kind == "bart" else transformers.AutoModelForCausalLM
    model = model_class.from_config(config).eval().requires_grad_(False)
    model.generation_config = transformers.GenerationConfig(pad_token_id=1)
    return model


@pytest.mark.parametrize("kind", ["bart", "llama"])
@pytest.mark.parametrize("name", CONFIGS)
def test_the_tokens_are_those_of_generate(kind, name):
    model = model_of(kind)
    config = {**COMMON, **CONFIGS[name]}

    def call(arrays, arguments):
        return model(**{name: torch.from_numpy(array) for name, array in arrays.items()}, **arguments)

    for ids in numpy.random.default_rng(0).integers(6, 16, (4, 1, 4)):
        prompt = [2] if kind == "bart" else ids[0].tolist()
        expected = model.generate(torch.from_numpy(ids), **config)[0, len(prompt) :].tolist()
        piece = Piece({"input_ids": ids, **({"decoder_input_ids": ids} if kind == "bart" else {})})

        def one_pass(tokens, piece=piece):
            return call(with_tokens(piece, tokens).arrays, {}).logits[0].numpy()

        wrong_guess = prompt + expected[:2] + [9] * 5
        for decoder in (TransformersDecoder(call, piece), PassDecoder(one_pass), PassDecoder(one_pass, wrong_guess)):
            assert Search(config, decoder, prompt).run() == expected


def test_a_right_guess_takes_one_pass():
    passes = []

    def counting(tokens):
        passes.append(tokens)
        return numpy.eye(6)[[token + 1 for token in tokens]]

    assert Search({"eos_token_id": 5}, PassDecoder(counting, [0, 1, 2, 3, 4]), [0]).run() == [1, 2, 3, 4, 5]
    assert len(passes) == 1


def test_a_setting_that_would_be_ignored_is_refused():
    with pytest.raises(CannotAnswer, match="sequence_bias"):
        Search({"sequence_bias": [[[3], 1.0]]}, PassDecoder(print), [0])
