import os
import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tiny_models import TINY, save  # noqa: E402

from infermeter.core.exchange.tensors import digest  # noqa: E402
from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.sources import hub  # noqa: E402


def program(case):
    hub.check(case)
    return hub.build(case, hub.load(case))


def output(made):
    with torch.no_grad():
        return made.function(**made.kwargs)[0]


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("bert", {"task": "fill-mask", "seq": 128}),
        ("roberta", {"task": "fill-mask", "seq": 128}),
        ("gpt2", {"task": "text-generation", "seq": 128}),
        ("llama", {"task": "text-generation", "seq": 128}),
        ("t5", {"task": "text2text-generation", "seq": 128, "decoder_seq": 128}),
        ("bart", {"task": "text2text-generation", "seq": 128, "decoder_seq": 128}),
        ("vit", {"task": "image-classification", "image_size": 32}),
        ("resnet", {"task": "image-classification", "image_size": 224}),
        ("detr", {"task": "object-detection", "image_size": 800}),
        ("segformer", {"task": "image-segmentation", "image_size": 64}),
        ("whisper", {"task": "automatic-speech-recognition", "decoder_seq": 32, "audio_seconds": 1}),
        ("wav2vec2", {"task": "automatic-speech-recognition", "audio_seconds": 5}),
    ],
)
def test_the_config_alone_gives_a_model_that_runs(name, facts, tmp_path):
    made = program(Case(save(name, tmp_path), batch=2, random_weights=True))
    result = output(made)
    assert made.facts == {"batch": 2, **facts}
    assert type(made.function).__name__ == TINY[name]().architectures[0]
    assert not any(module.training for module in made.function.modules())
    assert result.isfinite().all()
    assert not torch.equal(result[0], result[1])


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("bert", {"task": "feature-extraction", "seq": 7}, (3, 7, 32)),
        ("bert", {"task": "ner", "seq": 7}, (3, 7, 2)),
        ("bert", {"task": "question-answering", "seq": 7}, (3, 7)),
        ("bert", {"task": "multiple-choice", "seq": 7, "choices": 4}, (3, 4)),
        ("roberta", {"task": "text-classification"}, (3, 2)),
        ("gpt2", {"task": "text-classification"}, (3, 2)),
        ("llama", {"task": "text-classification"}, (3, 2)),
        ("bart", {"task": "text-classification"}, (3, 3)),
        ("bart", {"task": "question-answering", "seq": 7}, (3, 7)),
        ("t5", {"task": "text-classification"}, (3, 2)),
        ("t5", {"task": "feature-extraction", "seq": 600, "decoder_seq": 5}, (3, 5, 32)),
        ("t5", {"task": "summarization", "seq": 9}, (3, 9, 200)),
        ("vit", {"task": "feature-extraction"}, (3, 17, 32)),
        ("detr", {"task": "image-segmentation", "image_size": 64}, (3, 5, 3)),
        ("segformer", {"task": "semantic-segmentation", "image_size": 32}, (3, 2, 8, 8)),
        ("whisper", {"task": "audio-classification"}, (3, 2)),
        ("whisper", {"task": "feature-extraction", "decoder_seq": 4}, (3, 4, 32)),
        ("wav2vec2", {"task": "audio-classification", "audio_seconds": 0.5}, (3, 2)),
    ],
)
def test_a_task_picks_the_head_and_its_inputs(name, options, shape, tmp_path):
    config = TINY[name]()
    if name == "detr":
        # Its mask head has eight groups in each of four halvings.
        config.d_model, config.encoder_attention_heads = 128, 8
        config.backbone_config.out_indices = [1, 2, 3, 4]
    config.save_pretrained(tmp_path)
    assert output(program(Case(str(tmp_path), batch=3, random_weights=True, **options))).shape == shape


def test_a_saved_encoder_is_measured_without_a_decoder(tmp_path):
    config = TINY["t5"]()
    config.architectures = ["T5EncoderModel"]
    config.save_pretrained(tmp_path)
    made = program(Case(str(tmp_path), seq=4, random_weights=True))
    assert made.facts == {"task": "feature-extraction", "batch": 1, "seq": 4}
    assert output(made).shape == (1, 4, 32)


def test_ids_avoid_special_tokens(tmp_path):
    config = TINY["bert"]()
    config.pad_token_id, config.eos_token_id = 100, [101, 102]
    config.save_pretrained(tmp_path)
    ids = set(program(Case(str(tmp_path), batch=32, random_weights=True)).kwargs["input_ids"].flatten().tolist())
    assert ids == set(range(50, 150)) - {100, 101, 102}


def test_inputs_follow_the_seed_and_not_the_dtype(tmp_path):
    case = Case(save("vit", tmp_path), random_weights=True)
    pixels = program(case).kwargs["pixel_values"]
    assert torch.equal(program(replace(case, dtype="bfloat16")).kwargs["pixel_values"], pixels.bfloat16())
    assert not torch.equal(program(replace(case, seed=1)).kwargs["pixel_values"], pixels)


def test_identity_and_axes_let_shapes_share_an_export(tmp_path):
    case = Case(save("t5", tmp_path / "a"), random_weights=True)
    made = program(case)
    assert made.kwargs["use_cache"] is False
    assert made.dynamic_axes == {
        "input_ids": {0: "batch", 1: "seq"},
        "attention_mask": {0: "batch", 1: "seq"},
        "decoder_input_ids": {0: "batch", 1: "decoder_seq"},
    }
    assert program(replace(case, model=save("t5", tmp_path / "b"), batch=2, seq=3)).identity == made.identity
    assert program(replace(case, task="feature-extraction")).identity != made.identity
    config = TINY["t5"]()
    config.layer_norm_epsilon = 1e-3
    config.save_pretrained(tmp_path / "c")
    assert program(replace(case, model=str(tmp_path / "c"))).identity != made.identity


@pytest.mark.slow
def test_a_fresh_process_is_silent_safe_to_fork_and_gets_the_same_weights(tmp_path):
    folder = save("roberta", tmp_path, weights=True)
    script = """
        import sys, threading, torch, transformers.modeling_utils
        print("imported", file=sys.stderr)  # torchao, where it is installed, warns as it is imported
        from infermeter.core.spec.case import Case
        from infermeter.sources import hub
        from infermeter.core.exchange.tensors import digest

        torch.set_num_threads(1)
        for random in (True, False):
            case = Case(sys.argv[1], task="text-classification", random_weights=random)
            hub.preload(case)
            hub.check(case)
            loaded = hub.load(case)
            modules = set(sys.modules)
            hub.build(case, loaded)
            imported = len(set(sys.modules) - modules)
            print(threading.active_count(), imported, digest(loaded.model.parameters()))
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), folder],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    cases = [Case(folder, task="text-classification", random_weights=random) for random in (True, False)]
    assert done.stderr.endswith("imported\n")
    assert done.stdout.splitlines() == [f"1 0 {digest(hub.load(case).model.parameters())}" for case in cases]
