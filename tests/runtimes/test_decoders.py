"""Every decoder against transformers' own `generate`."""

from dataclasses import replace
from pathlib import Path

import language_models
import numpy
import pytest
import tiny_models
import torch
import transformers
from command import slow_but

from infermeter.core.exchange.cache import Cache
from infermeter.core.spec.case import Case
from infermeter.runtimes.jax import decoding as jax
from infermeter.runtimes.onnxruntime import decoding as onnxruntime
from infermeter.runtimes.onnxruntime import genai_decoding as genai
from infermeter.runtimes.onnxruntime import token_sampling
from infermeter.runtimes.torch import decoding as eager
from infermeter.sources.program import Program
from infermeter.workloads.generate.worker.loop import prepare_decoder

NEW = 12
PROMPT = torch.arange(60, 70).view(2, 5)
CASE = Case("tiny", "generate", threads=1, new_tokens=NEW)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def sliding():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    return transformers.MistralConfig(vocab_size=200, num_hidden_layers=1, sliding_window=4, **sizes)


def made(config):
    config.initializer_range = 0.3
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def expected(model):
    options = {"attention_mask": torch.ones_like(PROMPT), "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    tokens = model.cpu().generate(PROMPT, max_new_tokens=NEW, **options)[:, -NEW:].numpy()
    assert len(set(tokens.flatten())) > 4, "a model that repeats itself would hide a broken cache"
    return tokens


def decoder_of(module, case, program, folder):
    if module is eager:
        return eager.start(case, program)
    artifact = module.convert(case, program, Cache(folder, folder / "staging"))
    return module.load(case, artifact, {name: numpy.asarray(each) for name, each in program.kwargs.items()})


def generated(module, case, program, folder):
    prepared = prepare_decoder(decoder_of(module, case, program, folder), NEW)
    runner = prepared.runner
    with runner.context():
        runner.call()  # what one generation leaves behind must not reach the next
        return prepared.evidence()["tokens"][:, :, 0].T


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("config", slow_but([tiny_models.gpt2, sliding], sliding))
@pytest.mark.parametrize(
    ("module", "kinds"), [(eager, ["dynamic", "static"]), (onnxruntime, ["dynamic"]), (jax, ["static"])]
)
def test_greedy_tokens_are_those_of_transformers(tmp_path, module, kinds, config, device):
    model = made(config())
    wanted, program = expected(model), Program(model, kwargs={"input_ids": PROMPT}, identity=config.__name__)
    for kind in kinds:
        numpy.testing.assert_array_equal(
            generated(module, replace(CASE, kv_cache=kind, device=device), program, tmp_path), wanted
        )


@pytest.mark.slow
def test_genai_and_its_graph_give_those_tokens_too(tmp_path):
    folder = language_models.save_with_tokenizer(tmp_path / "model")
    wanted = expected(transformers.AutoModelForCausalLM.from_pretrained(folder))
    language_models.build_genai(folder, tmp_path / "genai", "fp32")
    for module, path in ((genai, tmp_path / "genai"), (onnxruntime, tmp_path / "genai" / "model.onnx")):
        for options in ({"kv_cache": "static"}, {"kv_cache": "dynamic"}, {"io_binding": "off"}):
            program = Program(path, kwargs={"input_ids": PROMPT.numpy()})
            numpy.testing.assert_array_equal(generated(module, replace(CASE, **options), program, tmp_path), wanted)


@pytest.mark.slow
def test_a_timed_generation_draws_its_tokens_as_asked(tmp_path):
    folder = language_models.save_with_tokenizer(tmp_path / "model")
    built = Path(language_models.build_genai(folder, tmp_path / "genai", "fp32"))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)

    def last_logits(module, program, **options):
        runner = prepare_decoder(decoder_of(module, replace(CASE, **options), program, tmp_path), NEW).runner
        with runner.context():
            return runner.call().copy()

    for module, source in ((eager, model), (genai, built), (onnxruntime, built / "model.onnx")):
        program = Program(source, kwargs={"input_ids": PROMPT if module is eager else PROMPT.numpy()})
        greedy = last_logits(module, program)
        numpy.testing.assert_allclose(last_logits(module, program, top_k=1), greedy, atol=1e-4)
        for options in ({"top_k": 50}, {"top_p": 0.99}, {"temperature": 9.0}):
            assert not numpy.allclose(last_logits(module, program, **options), greedy, atol=1e-2), (module, options)


def test_a_seq2seq_model_gives_its_own_tokens():
    torch.manual_seed(0)
    config = tiny_models.bart()
    config.init_std, config.forced_eos_token_id = 0.5, None
    model = transformers.BartForConditionalGeneration(config).eval()
    start = torch.full((2, 1), config.decoder_start_token_id)
    program = Program(model, kwargs={"input_ids": PROMPT, "decoder_input_ids": start})
    numpy.testing.assert_array_equal(generated(eager, CASE, program, None), expected(model))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t5", "bart", "whisper"])
def test_a_model_with_an_encoder_gives_the_same_tokens_on_onnx_runtime(tmp_path, name):
    torch.manual_seed(0)
    config = tiny_models.TINY[name]()
    config.init_std = 0.5
    model = getattr(transformers, config.architectures[0])(config).eval()
    if name == "t5":  # with its head tied to its embeddings, it gives back the token that it got
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    for batch, length in ((2, 5), (1, 3)):  # one export serves both
        source = {"input_ids": PROMPT[:batch, :length].contiguous()}
        source = {"input_features": torch.randn(batch, 16, 100)} if name == "whisper" else source
        program = Program(model, kwargs={**source, "decoder_input_ids": torch.ones(batch, 1).long()}, identity=name)
        wanted = generated(eager, CASE, program, None)
        assert len(set(wanted.flatten())) > 2, "a model that repeats itself would hide a broken cache"
        for binding in ("on", "off"):
            numpy.testing.assert_array_equal(
                generated(onnxruntime, replace(CASE, io_binding=binding), program, tmp_path), wanted
            )


def draw_with_jax(logits, case):
    import jax as library

    with library.enable_x64(True):
        return jax.sample(library.numpy.asarray(logits), library.random.PRNGKey(0), case)[0]


SAMPLERS = {
    "numpy": lambda logits, case: token_sampling.sample(logits, case, numpy.random.default_rng(0)),
    "torch": lambda logits, case: eager.sample(torch.tensor(logits), case, torch.Generator().manual_seed(0)),
    "jax": draw_with_jax,
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"temperature": 1.0}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
        ({"top_k": 9, "top_p": 1.0}, [1, 4, 2, 3]),
    ],
)
def test_samplers_draw_from_the_right_tokens(sampler, options, shares):
    logits = numpy.log(numpy.tile(numpy.float32([1, 4, 2, 3]), (8000, 1)))
    drawn = numpy.bincount(numpy.asarray(SAMPLERS[sampler](logits, replace(CASE, **options)))[:, 0], minlength=4)
    assert drawn / 8000 == pytest.approx(numpy.array(shares) / sum(shares), abs=0.02)
    assert ((drawn == 0) == (numpy.array(shares) == 0)).all()
