"""Is a block that infermeter converts from torch as fast as the same block written in JAX?

    python benchmarks/jax_converter.py [--batch 1,4] [--seq 128] [--threads N] [--pairs 200]

The converted side is transformers' own BERT or T5 encoder block at base size, through the jax runtime.
The native side is plain jitted JAX on the same weights, laid out as Flax lays them out. Calls alternate
in random order. The ratio is the median over those pairs, with its distribution-free 95% interval.
"""

import argparse
import math
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from infermeter.core.processes.telemetry import TELEMETRY_OFF

os.environ.update(TELEMETRY_OFF)

import jax
import jax.numpy as jnp
import numpy
import psutil
import torch
from transformers import BertConfig, T5Config
from transformers.models.bert.modeling_bert import BertLayer
from transformers.models.t5.modeling_t5 import T5Block

from infermeter.core.exchange.cache import Cache
from infermeter.core.spec.case import Case
from infermeter.runtimes.jax import running as runtime
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program

WIDTH, HEADS, HIDDEN = 768, 12, 3072


def attention(query, key, value, **options):
    heads = (x.reshape(*x.shape[:2], HEADS, -1) for x in (query, key, value))
    return jax.nn.dot_product_attention(*heads, **options).reshape(query.shape)


def native_bert(weights, x, mask):
    def dense(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        return jax.nn.standardize(x, epsilon=1e-12) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    attended = attention(*(dense(f"attention.self.{name}", x) for name in ("query", "key", "value")), mask=mask)
    x = norm("attention.output.LayerNorm", x + dense("attention.output.dense", attended))
    hidden = jax.nn.gelu(dense("intermediate.dense", x), approximate=False)
    return norm("output.LayerNorm", x + dense("output.dense", hidden))


def native_t5(weights, x, bias):
    def dense(name, x):
        return x @ weights[f"layer.{name}.weight"]

    def norm(layer, x):
        scale = jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)
        return x * scale * weights[f"layer.{layer}.layer_norm.weight"]

    normed = norm(0, x)
    attended = attention(*(dense(f"0.SelfAttention.{name}", normed) for name in "qkv"), bias=bias, scale=1.0)
    x = x + dense("0.SelfAttention.o", attended)
    return x + dense("1.DenseReluDense.wo", jax.nn.relu(dense("1.DenseReluDense.wi", norm(1, x))))


class HiddenStates(torch.nn.Module):
    """A block's first output. T5's also hands on the position bias, which costs a copy."""

    def __init__(self, block, keyword):
        super().__init__()
        self.block, self.keyword = block, keyword

    def forward(self, x, extra):
        result = self.block(x, **{self.keyword: extra})
        return result[0] if isinstance(result, tuple) else result


def bert(batch, seq):
    config = BertConfig(
        hidden_size=WIDTH, num_attention_heads=HEADS, intermediate_size=HIDDEN, attn_implementation="sdpa"
    )
    mask = (torch.arange(seq) < seq * 0.9).expand(batch, 1, seq, seq).contiguous()
    return HiddenStates(BertLayer(config), "attention_mask"), mask, native_bert


def t5(batch, seq):
    config = T5Config(d_model=WIDTH, num_heads=HEADS, d_kv=WIDTH // HEADS, d_ff=HIDDEN, attn_implementation="sdpa")
    return HiddenStates(T5Block(config), "position_bias"), torch.randn(1, HEADS, seq, seq), native_t5


def sides(block, batch, seq, case, cache):
    torch.manual_seed(0)
    module, extra, native = block(batch, seq)
    program = Program(module.eval(), (torch.randn(batch, seq, WIDTH), extra))
    inputs = {name: value.numpy() for name, value in tensor_inputs(program).items()}
    converted = runtime.load(case, runtime.convert(case, program, cache), inputs).call

    weights = {name: jnp.array(value.numpy().T.copy()) for name, value in module.block.state_dict().items()}
    arrays = [jnp.array(value) for value in inputs.values()]
    jitted = jax.jit(native)

    def by_hand():
        return jitted(weights, *arrays).block_until_ready()

    numpy.testing.assert_allclose(converted()[0], by_hand(), rtol=1e-3, atol=1e-3)
    return by_hand, converted


def measure(calls, pairs):
    times = {call: [] for call in calls}
    warmup = 10
    for _ in range(warmup + pairs):
        for call in random.sample(calls, len(calls)):
            begin = time.perf_counter()
            call()
            times[call].append(time.perf_counter() - begin)
    return [times[call][warmup:] for call in calls]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", default="1,4")
    parser.add_argument("--seq", type=int, default=128)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count(logical=False))
    parser.add_argument("--pairs", type=int, default=200)
    options = parser.parse_args()
    case = Case("block", device=options.device, threads=options.threads)

    print(f"jax {jax.__version__}, {case.device}, {case.threads} threads, float32, {options.pairs} pairs\n")
    print("| Block | Batch | Tokens | Native (ms) | Converted (ms) | Ratio | 95% interval |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        cache = Cache(Path(folder), Path(folder, "staging"))
        for name, block in [("BERT", bert), ("T5", t5)]:
            for batch in map(int, options.batch.split(",")):
                native, converted = measure(sides(block, batch, options.seq, case, cache), options.pairs)
                ratios = sorted(ours / theirs for theirs, ours in zip(native, converted))
                rank = max(0, math.floor(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios))) - 1)
                print(
                    f"| {name} | {batch} | {options.seq} | {statistics.median(native) * 1e3:.2f} "
                    f"| {statistics.median(converted) * 1e3:.2f} | {statistics.median(ratios):.3f} "
                    f"| {ratios[rank]:.3f} to {ratios[-1 - rank]:.3f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
