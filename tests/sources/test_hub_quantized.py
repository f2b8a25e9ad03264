"""Checkpoints that are stored quantised, on a machine without a GPU."""

import json

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

import tiny_models  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import UsageError  # noqa: E402
from infermeter.sources import hub  # noqa: E402

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU may run the checkpoint as it is stored")
BLOCK = 16
FP8 = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}


def rewrite_checkpoint(folder, settings, convert):
    """Give a saved model a `quantization_config`, and replace each of its tensors by those that `convert` returns."""
    tensors = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        tensors.update(convert(name, tensor))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": settings}))
    return str(folder)


def save_fp8(folder, settings=FP8):
    def convert(name, weight):
        if not name.endswith("proj.weight"):
            return {name: weight}
        scale = weight.abs().max() / torch.finfo(torch.float8_e4m3fn).max
        codes = (weight / scale).to(torch.float8_e4m3fn)
        if settings.get("quant_method") == "compressed-tensors":
            return {name: codes, f"{name}_scale": scale.reshape(1)}
        return {name: codes, f"{name}_scale_inv": scale.repeat(len(weight) // BLOCK, weight.shape[1] // BLOCK)}

    tiny_models.save("llama", folder, weights=True)
    return rewrite_checkpoint(folder, settings, convert)


def save_compressed_tensors(folder):
    pytest.importorskip("compressed_tensors")
    group = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", "strategy": "tensor"}}
    settings = {"quant_method": "compressed-tensors", "format": "float-quantized", "quantization_status": "compressed"}
    return save_fp8(folder, {**settings, "config_groups": {"all": group}, "ignore": ["lm_head"]})


def save_mxfp4(folder):
    def convert(name, weight):
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            return {name: weight}
        experts, inputs, outputs = weight.shape
        # A block has 32 values of 4 bits, and a scale that is a power of two with a bias of 127.
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        return {f"{name}_blocks": blocks, f"{name}_scales": torch.full(blocks.shape[:3], 120, dtype=torch.uint8)}

    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "vocab_size": 200}
    counts = {"num_hidden_layers": 1, "num_local_experts": 4, "num_attention_heads": 2, "num_key_value_heads": 1}
    transformers.GptOssForCausalLM(transformers.GptOssConfig(**sizes, **counts)).save_pretrained(folder)
    return rewrite_checkpoint(folder, {"quant_method": "mxfp4"}, convert)


@without_gpu
@pytest.mark.parametrize(
    ("save", "method"), [(save_fp8, "fp8"), (save_mxfp4, "mxfp4"), (save_compressed_tensors, "compressed-tensors")]
)
def test_a_checkpoint_that_runs_in_float_says_so(tmp_path, save, method):
    case = Case(save(tmp_path), seq=4)
    hub.check(case)
    program = hub.build(case, hub.load(case))
    assert {weight.dtype for weight in program.function.parameters()} == {torch.float32}
    assert program.bound()().logits.isfinite().all()
    assert (program.facts["checkpoint_quantization"], program.facts["dequantized"]) == (method, True)


def test_a_checkpoint_that_stays_quantised_says_so(tmp_path):
    schemes = pytest.importorskip("torchao.quantization")
    settings = transformers.TorchAoConfig(schemes.Int8WeightOnlyConfig(version=2, set_inductor_config=False))
    plain = tiny_models.save("llama", tmp_path / "plain", weights=True)
    transformers.AutoModelForCausalLM.from_pretrained(plain, quantization_config=settings).save_pretrained(tmp_path)
    case = Case(str(tmp_path))
    program = hub.build(case, hub.load(case))
    assert program.function.model.layers[0].mlp.up_proj.weight.qdata.dtype == torch.int8
    assert (program.facts["checkpoint_quantization"], program.facts["dequantized"]) == ("torchao", False)
    assert "dequantized" not in hub.build(Case(plain), hub.load(Case(plain))).facts


@pytest.mark.parametrize("settings", [{"quant_method": "another-tool"}, {"bits": 8}])
def test_a_format_that_transformers_would_misread_is_refused(tmp_path, settings):
    with pytest.raises(UsageError, match="which transformers cannot load"):
        hub.check(Case(save_fp8(tmp_path, settings)))


@without_gpu
@pytest.mark.parametrize("words", ["run --seq 4", pytest.param("generate --new-tokens 2", marks=pytest.mark.slow)])
def test_the_result_says_what_ran(cli, folder, words):
    (result,) = cli.json(f"{words} {save_fp8(folder / 'fp8')} --iterations 1 --warmup 0")["results"]
    assert result["case"]["dtype"] == "float32"
    assert (result["setup"]["checkpoint_quantization"], result["setup"]["dequantized"]) == ("fp8", True)
