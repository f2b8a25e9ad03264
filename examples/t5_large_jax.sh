#!/bin/sh
# The OpenXLA comparative benchmarks' T5_LARGE_FP32_JAX_512XI32: 512 tokens each to the encoder and the
# decoder, hidden states out, and no language-model head. It needs the torch and jax extras, about 10 GB
# of memory, and 3 GB in the cache. Batch 2048 does not fit, so its row says so and the exit status is 3.
#
# On two cores a call takes seconds, hence the few samples. Later options override these; a --batch adds to them.
exec infermeter run google-t5/t5-large --runtime jax --dtype float32 --random-weights \
    --task feature-extraction --seq 512 --decoder-seq 512 \
    --batch 1,2,2048 --iterations 3 --warmup 1 "$@"
