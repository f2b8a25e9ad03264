"""Triton kernels for the tests and the benchmark of `check`. Their switches plant the classic mistakes."""

import torch
import triton
import triton.language as tl


@triton.jit
def relu_kernel(source, target, count, BLOCK: tl.constexpr, MASKED: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_inside = offsets < count if MASKED else offsets >= 0
    tl.store(target + offsets, tl.maximum(tl.load(source + offsets, mask=is_inside), 0.0), mask=is_inside)


def triton_relu(x, MASKED=True, rounds_up=True):
    out = torch.empty_like(x)
    blocks = triton.cdiv(x.numel(), 4096) if rounds_up else x.numel() // 4096
    relu_kernel[(blocks,)](x, out, x.numel(), BLOCK=4096, MASKED=MASKED)
    return out


@triton.jit
def softmax_kernel(source, target, width, BLOCK: tl.constexpr, STABLE: tl.constexpr, PADDING: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(source + offsets, mask=columns < width, other=PADDING)
    if STABLE:
        row = row - tl.max(row, axis=0)
    powers = tl.exp(row)
    tl.store(target + offsets, powers / tl.sum(powers, axis=0), mask=columns < width)


def triton_softmax(x, STABLE=True, PADDING=-float("inf"), block=None):
    out = torch.empty_like(x)
    block = block or triton.next_power_of_2(x.shape[1])
    softmax_kernel[(len(x),)](x, out, x.shape[1], BLOCK=block, STABLE=STABLE, PADDING=PADDING)
    return out


@triton.autotune([triton.Config({"TILE": 64}), triton.Config({"TILE": 32})], key=["M", "N", "K"])
@triton.jit
def matmul_kernel(A, B, C, M, N, K, MASKED: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, TILE):
        inner = start + tl.arange(0, TILE)
        is_inside = inner < K if MASKED else inner >= 0
        left = tl.load(A + rows * K + inner[None, :], mask=(rows < M) & is_inside[None, :], other=0.0)
        right = tl.load(B + inner[:, None] * N + columns, mask=is_inside[:, None] & (columns < N), other=0.0)
        total += tl.dot(left, right, input_precision="ieee")
    tl.store(C + rows * N + columns, total, mask=(rows < M) & (columns < N))


def triton_matmul(A, B, MASKED=True):
    (M, K), N = A.shape, B.shape[1]
    C = A.new_empty(M, N)

    def grid(config):
        return triton.cdiv(M, config["TILE"]), triton.cdiv(N, config["TILE"])

    matmul_kernel[grid](A, B, C, M, N, K, MASKED=MASKED)
    return C
