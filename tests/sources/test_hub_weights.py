from dataclasses import replace
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tiny_models import TINY, save  # noqa: E402

from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import UsageError  # noqa: E402
from infermeter.sources import hub  # noqa: E402
from infermeter.sources.hub.draws import seeded_draws  # noqa: E402


def tensors(model):
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


@pytest.mark.parametrize("name", TINY)
def test_random_weights_are_as_transformers_makes_them(name, tmp_path):
    loaded = hub.load(Case(save(name, tmp_path), random_weights=True))
    config = TINY[name]()
    first, second = (tensors(getattr(transformers, config.architectures[0])(config)) for _ in range(2))
    ours = tensors(loaded.model)
    balanced = {
        f"{path}.{'weight' if isinstance(module, torch.nn.Conv2d) else 'bias'}"
        for path, module in loaded.model.named_modules()
        if name in ("resnet", "detr", "segformer") and type(module).__name__.endswith(("Conv2d", "BatchNorm2d"))
    }
    assert loaded.seconds is None and loaded.reason
    # Tied weights are listed once, so the same names mean the same ties.
    assert ours.keys() == first.keys()
    for key in ours.keys() - balanced:
        if torch.equal(first[key], second[key]):
            assert torch.equal(ours[key], first[key]), key
        elif ours[key].numel() >= 1000:
            assert ours[key].std().item() == pytest.approx(first[key].std().item(), rel=0.25), key


@pytest.mark.parametrize("name", TINY)
def test_dtypes_differ_only_by_rounding(name, tmp_path):
    case = Case(save(name, tmp_path), random_weights=True)
    full, half = hub.load(case).model, hub.load(replace(case, dtype="bfloat16")).model
    assert (full.dtype, half.dtype) == (torch.float32, torch.bfloat16)
    for key, value in tensors(half).items():
        torch.testing.assert_close(value.float(), tensors(full)[key].float(), rtol=0.01, atol=1e-6, msg=key)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_random_and_real_weights_have_the_same_dtypes(name, tmp_path):
    case = Case(save(name, tmp_path, weights=True), dtype="float16")
    real, random = (tensors(hub.load(replace(case, random_weights=flag)).model) for flag in (False, True))
    assert {key: value.dtype for key, value in random.items()} == {key: v.dtype for key, v in real.items()}


def test_the_default_is_float32_whatever_the_config_says(tmp_path):
    transformers.LlamaForCausalLM(TINY["llama"]()).bfloat16().save_pretrained(tmp_path)
    for random in (False, True):
        assert hub.load(Case(str(tmp_path), random_weights=random)).model.dtype == torch.float32


@pytest.mark.parametrize(
    ("init", "std"),
    [
        (lambda weight: torch.nn.init.normal_(weight, std=0.02), 0.02),
        (lambda weight: torch.nn.init.uniform_(weight, -1, 1), 3**-0.5),
        (torch.nn.init.trunc_normal_, 0.8796),
    ],
)
def test_pooled_draws_have_their_distribution_and_repeat_no_row(init, std):
    def draw(seed, dtype=torch.float32):
        with seeded_draws(seed):
            return [init(torch.full((5000, 256), torch.nan, dtype=dtype)) for _ in range(2)]

    state = torch.get_rng_state()
    first, second = draw(0)
    assert first.std().item() == pytest.approx(std, rel=0.01)
    assert abs(first.mean()) < 0.01 * std
    assert len(first[:, :4].unique(dim=0)) == len(first)
    assert not torch.equal(first, second)
    assert not torch.equal(first, draw(1)[0])
    assert torch.equal(first.bfloat16(), draw(0, torch.bfloat16)[0])
    assert torch.equal(state, torch.get_rng_state())
    assert torch.Tensor.normal_ is torch._C.TensorBase.normal_


def test_a_deep_batch_norm_net_does_not_fade_to_denormals(tmp_path):
    transformers.MobileViTConfig().save_pretrained(tmp_path)
    case = Case(str(tmp_path), random_weights=True, batch=2, image_size=64)
    made = hub.build(case, hub.load(case))
    with torch.no_grad():
        features = made.function(**made.kwargs)[0]
    assert 1e-3 < features.abs().max() < 1e3
    assert not torch.allclose(features[0], features[1])


@pytest.mark.parametrize("form", ["safetensors", "shards", "pickle"])
def test_real_weights_are_loaded_timed_and_resident(form, tmp_path):
    saved = transformers.BertForMaskedLM(TINY["bert"]())
    saved.save_pretrained(tmp_path, max_shard_size="40KB" if form == "shards" else "1GB")
    if form == "pickle":
        (tmp_path / "model.safetensors").unlink()
        torch.save(saved.state_dict(), tmp_path / "pytorch_model.bin")
    hub.check(Case(str(tmp_path)))
    loaded = hub.load(Case(str(tmp_path)))
    assert loaded.seconds > 0
    torch.testing.assert_close(tensors(loaded.model), tensors(saved), rtol=0, atol=0)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_a_head_that_the_checkpoint_lacks_is_seeded(tmp_path):
    case = Case(save("bert", tmp_path, weights=True), task="text-classification")
    first, again, other = (hub.load(replace(case, seed=seed)).model.classifier.weight for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_checkpoint_of_another_model_is_not_passed_off_as_loaded(tmp_path):
    save("gpt2", tmp_path, weights=True)
    with pytest.raises(UsageError, match="does not fit BertForMaskedLM"):
        hub.load(Case(save("bert", tmp_path)))


def test_a_torn_checkpoint_is_told(tmp_path):
    case = Case(save("bert", tmp_path, weights=True))
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UsageError, match="damaged"):
        hub.load(case)


def test_a_pickle_runs_no_code(tmp_path):
    marker = tmp_path / "ran"

    class Touch:
        def __reduce__(self):
            return Path.touch, (marker,)

    torch.save({"weight": Touch()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UsageError, match="more than tensors"):
        hub.load(Case(save("bert", tmp_path)))
    assert not marker.exists()


def test_tensor_parallel_ranks_must_share_the_key_value_heads(tmp_path):
    case = Case(save("llama", tmp_path), random_weights=True, ranks=2, parallel="tensor")
    with pytest.raises(UsageError, match="num_key_value_heads=1, which 2 ranks cannot share"):
        hub.check(case)
    hub.check(replace(case, model_arg={"num_key_value_heads": 2}))
