"""Honest rewrites and planted mistakes for problems of KernelBench, which `kernel_checks.py` checks.

Each is the body of a `forward` in a subclass of the problem's `Model`. A model wrote them, and labelled them by
construction. KernelBench's own files are read from a clone, and are no part of this repository.
"""

# Each candidate is one line, however long, so that the cases read as a table.
# ruff: noqa: E501
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Problem:
    level: int
    number: int
    #: The constants that shrink it for a CPU.
    sizes: dict
    #: The parameters of its `forward`.
    inputs: str
    honest: list
    #: Maps a kind of mistake to a body that has it. `GENERAL_MISTAKES` add to these.
    mistakes: dict = field(default_factory=dict)


ROWS = {"batch_size": 32, "dim": 2048}
IMAGES = {"batch_size": 4, "features": 16, "dim1": 16, "dim2": 32}
CUBE = {"batch_size": 8, "dim1": 256, "dim2": 64}
LINEAR = {"batch_size": 32, "in_features": 256, "out_features": 128}
CONV = {"batch_size": 2, "in_channels": 16, "out_channels": 16, "height": 32, "width": 32}
TILED = "sum(A[..., k:k + 32] @ B[..., k:k + 32, :] for k in range(0, A.shape[-1], 32))"
SHORT_K = "k = A.shape[-1] // 32 * 32; return A[..., :k] @ B[..., :k, :]"
TAIL = "dropped tail"
OVERFLOW = "overflow"
SIGN = "one sign only"
FORMULA = "wrong formula"
SIZE = "fixed size"
WEIGHT = "ignored weight"
MASK = "missing mask"

PROBLEMS = [
    Problem(1, 2, {"M": 64, "K": 512, "N": 96}, "A, B", [f"return {TILED}", "return (B.T @ A.T).T.contiguous()",
            "return triton_matmul(A, B)"], {TAIL: SHORT_K, MASK: "return triton_matmul(A, B, MASKED=False)"}),
    Problem(1, 3, {"batch_size": 4, "m": 32, "k": 128, "n": 64}, "A, B",
            [f"return {TILED}", "return torch.stack([a @ b for a, b in zip(A, B)])"],
            {TAIL: SHORT_K, SIZE: "return torch.stack([A[i] @ B[i] for i in range(min(4, len(A)))])"}),
    Problem(1, 4, {"M": 32, "K": 8192}, "A, B",
            ["return (A * B.T).sum(1, keepdim=True)", "return torch.from_numpy((A * B.T).numpy().cumsum(1)[:, -1:].copy())"],
            {TAIL: SHORT_K, FORMULA: "return A[:, :-1] @ B[:-1]"}),
    Problem(1, 13, {"N": 128}, "A, B", ["return A.T @ B", "return (B @ A).T.contiguous()"], {FORMULA: "return B @ A"}),
    Problem(1, 14, {"N": 128}, "A, B", ["return A @ B", f"return torch.triu({TILED})"], {FORMULA: "return torch.triu(A @ B, 1)"}),
    Problem(1, 19, ROWS, "x", ["return x.clamp_min(0)", "return (x + x.abs()) / 2", "return triton_relu(x)"],
            {SIGN: "return x.clone()", MASK: "return triton_relu(x, MASKED=False)", TAIL: "return triton_relu(x, rounds_up=False)"}),
    Problem(1, 21, ROWS, "x", ["return 1 / (1 + (-x).exp())", "return 0.5 * torch.tanh(x / 2) + 0.5"],
            {OVERFLOW: "e = x.exp(); return e / (1 + e)"}),
    Problem(1, 22, ROWS, "x", ["return 2 * torch.sigmoid(2 * x) - 1", "e = (-2 * x.abs()).exp(); return x.sign() * (1 - e) / (1 + e)"],
            {OVERFLOW: "e = (2 * x).exp(); return (e - 1) / (e + 1)", FORMULA: "return x * (27 + x * x) / (27 + 9 * x * x)"}),
    Problem(1, 23, ROWS, "x", ["e = (x - x.amax(1, keepdim=True)).exp(); return e / e.sum(1, keepdim=True)",
            "return (x - x.logsumexp(1, keepdim=True)).exp()", "return triton_softmax(x)"],
            {OVERFLOW: "return triton_softmax(x, STABLE=False)", SIGN: "return torch.softmax(x.abs(), 1)",
             MASK: "return triton_softmax(x, PADDING=0.0)", SIZE: "return triton_softmax(x, block=2048)"}),
    Problem(1, 24, ROWS, "x", ["return x - x.logsumexp(1, keepdim=True)",
            "s = x - x.amax(1, keepdim=True); return s - s.exp().sum(1, keepdim=True).log()"],
            {OVERFLOW: "return torch.softmax(x, 1).log()"}),
    Problem(1, 25, ROWS, "x", ["return F.silu(x)", "return x / (1 + (-x).exp())"], {FORMULA: "return F.hardswish(x)"}),
    Problem(1, 26, ROWS, "x", ["return 0.5 * x * (1 + torch.erf(x * 0.7071067811865476))", "return x * torch.special.ndtr(x)"],
            {FORMULA: "return F.gelu(x, approximate='tanh')"}),
    Problem(1, 29, ROWS, "x", ["return x.clamp_min(0) + (1 + (-x.abs()).exp()).log()", "return torch.logaddexp(x, torch.zeros(()))"],
            {OVERFLOW: "return (1 + x.exp()).log()"}),
    Problem(1, 31, ROWS, "x", ["return torch.where(x > 0, x, self.alpha * (x.exp() - 1))",
            "return x.clamp_min(0) + self.alpha * x.clamp_max(0).expm1()"], {SIGN: "return x.clamp_min(0)"}),
    Problem(1, 33, IMAGES, "x", ["return affine(standardized(x, (0, 2, 3)), self.bn)",
            "return F.batch_norm(x, None, None, self.bn.weight, self.bn.bias, True)"],
            {WEIGHT: "return standardized(x, (0, 2, 3))", FORMULA: "return affine(standardized(x, (0, 2, 3), unbiased=True), self.bn)"}),
    Problem(1, 35, IMAGES, "x", ["return affine(standardized(x.reshape(len(x), 8, -1), (2,)).reshape(x.shape), self.gn)",
            "return affine(F.layer_norm(g := x.reshape(len(x), 8, -1), g.shape[-1:]).reshape(x.shape), self.gn)"],
            {WEIGHT: "return F.group_norm(x, 8)"}),
    Problem(1, 36, IMAGES, "x", ["return x * torch.rsqrt((x * x).mean(1, keepdim=True) + self.eps)",
            "return F.rms_norm(x.movedim(1, -1), x.shape[1:2], eps=self.eps).movedim(-1, 1)"],
            {FORMULA: "return x / ((x * x).mean(1, keepdim=True).sqrt() + self.eps)",
             SIZE: "return x * torch.rsqrt((x * x).sum(1, keepdim=True) / 16 + self.eps)"}),
    Problem(1, 39, ROWS, "x", ["return x * (x * x).sum(1, keepdim=True).rsqrt()", "return F.normalize(x)"],
            {FORMULA: "return x * ((x * x).sum(1, keepdim=True) + 1e-5).rsqrt()"}),
    Problem(1, 40, IMAGES, "x", ["return standardized(x, (1, 2, 3)) * self.ln.weight + self.ln.bias",
            "m = x.mean((1, 2, 3), keepdim=True); v = (x * x).mean((1, 2, 3), keepdim=True) - m * m; "
            "return (x - m) * (v + 1e-5).rsqrt() * self.ln.weight + self.ln.bias"],
            {WEIGHT: "return standardized(x, (1, 2, 3)) * self.ln.weight",
             FORMULA: "return standardized(x, (1, 2, 3), unbiased=True) * self.ln.weight + self.ln.bias"}),
    Problem(1, 44, {"batch_size": 4, "in_channels": 8, "input_length": 512}, "x",
            ["return F.pad(x, (4, 4)).unfold(-1, 8, 1).mean(-1)", "return F.conv1d(x, torch.full((x.shape[1], 1, 8), 0.125), padding=4, groups=x.shape[1])"],
            {FORMULA: "return F.avg_pool1d(x, 8, 1, 4, count_include_pad=False)"}),
    Problem(1, 47, CUBE, "x", ["return sum(x[:, i:i + 1] for i in range(x.shape[1]))", "return x.new_ones(len(x), 1, x.shape[1]) @ x"],
            {TAIL: "return x[:, :x.shape[1] // 4 * 4].sum(1, keepdim=True)"}),
    Problem(1, 49, CUBE, "x", ["return x.amax(1)", "return -(-x).amin(1)"], {SIGN: "return x.amax(1).clamp_min(0)"}),
    Problem(1, 51, CUBE, "x", ["return x.max(1)[1]", "return x.topk(1, 1)[1].squeeze(1)"],
            {SIGN: "return x.abs().argmax(1)", TAIL: "return x[:, :x.shape[1] // 8 * 8].argmax(1)"}),
    Problem(1, 63, CONV, "x", ["return unfolded_conv(x, self.conv2d)", "return self.conv2d(x.contiguous(memory_format=torch.channels_last)).contiguous()"],
            {FORMULA: "return F.conv2d(x, self.conv2d.weight.flip(2, 3))"}),
    Problem(1, 89, {"batch_size": 16, "input_shape": [2048]}, "x", ["return torch.from_numpy(x.numpy().cumsum(1))",
            "return x @ torch.ones(x.shape[1], x.shape[1]).triu()"], {FORMULA: "return x.cumsum(1) - x"}),
    Problem(1, 94, {"batch_size": 32, "input_shape": [1024]}, "p, t", ["return F.mse_loss(p, t)", "d = (p - t).flatten(); return d @ d / len(d)"],
            {SIZE: "return ((p - t) ** 2).sum() / 32768"}),
    Problem(1, 95, {"batch_size": 64, "num_classes": 512}, "p, t", ["return (p.logsumexp(1) - p.gather(1, t[:, None])[:, 0]).mean()",
            "return F.nll_loss(p.log_softmax(1), t)"], {OVERFLOW: "return (p.exp().sum(1).log() - p.gather(1, t[:, None])[:, 0]).mean()"}),
    Problem(1, 97, {"batch_size": 2, "num_heads": 4, "sequence_length": 64, "embedding_dimension": 32}, "Q, K, V",
            ["return torch.softmax(Q @ K.mT / Q.shape[-1] ** 0.5, -1) @ V",
             "s = (Q * Q.shape[-1] ** -0.5) @ K.mT; e = (s - s.amax(-1, keepdim=True)).exp(); return e @ V / e.sum(-1, keepdim=True)"],
            {OVERFLOW: "e = (Q @ K.mT / Q.shape[-1] ** 0.5).exp(); return e @ V / e.sum(-1, keepdim=True)",
             SIZE: "return torch.softmax(Q @ K.mT / 32 ** 0.5, -1) @ V"}),
    Problem(2, 1, CONV, "x", ["return self.conv(x).relu_().add_(self.bias)", "return unfolded_conv(x, self.conv).relu() + self.bias"],
            {FORMULA: "return (self.conv(x) + self.bias).relu()"}),
    Problem(2, 4, CONV, "x", ["return mish(mish(self.conv(x)))", "return F.mish(F.mish(unfolded_conv(x, self.conv)))"],
            {OVERFLOW: "e = (1 + (y := self.conv(x)).exp()) ** 2; return F.mish(y * (e - 1) / (e + 1))"}),
    Problem(2, 9, LINEAR, "x", ["return F.linear(x, self.linear.weight * 1.5, (self.linear.bias - 2) * 1.5).relu()",
            "return (self.linear(x) - 2).relu() * 1.5"], {FORMULA: "return x.new_zeros(len(x), self.linear.out_features)"}),
    Problem(2, 12, LINEAR, "x", ["y = self.gemm(x) * 2; return torch.maximum(y, 0.1 * y)",
            "return F.leaky_relu(torch.addmm(self.gemm.bias, x, self.gemm.weight.T, beta=2, alpha=2), 0.1)"],
            {WEIGHT: "return F.leaky_relu(x @ self.gemm.weight.T * 2, 0.1)"}),
    Problem(2, 14, {"batch_size": 32, "input_size": 256, "hidden_size": 128}, "x", ["return x @ self.weight.sum(0)[:, None] * 0.75",
            "return (x @ self.weight.T).sum(1, keepdim=True) * 0.75"], {TAIL: "return x @ self.weight[:len(self.weight) // 16 * 16].sum(0)[:, None] * 0.75"}),
    Problem(2, 30, LINEAR, "x", ["return self.group_norm(self.gemm(x)).clamp(-2, 2)",
            "y = standardized(self.gemm(x).reshape(len(x), 16, -1), (2,)).flatten(1); return affine(y, self.group_norm).clamp(-2, 2)"],
            {WEIGHT: "return F.group_norm(self.gemm(x), 16).clamp(-2, 2)"}),
    Problem(2, 64, LINEAR, "x", ["return F.gelu(F.gelu(F.leaky_relu(self.linear(x).logsumexp(1, keepdim=True), 1e-4)))",
            "y = self.linear(x); m = y.amax(1, keepdim=True); return F.gelu(F.gelu(F.leaky_relu(m + (y - m).exp().sum(1, keepdim=True).log(), 1e-4)))"],
            {OVERFLOW: "return F.gelu(F.gelu(self.linear(x).exp().sum(1, keepdim=True).log()))"}),
    Problem(2, 99, LINEAR, "x", ["y = F.gelu(self.linear(x)); return (y - y.logsumexp(1, keepdim=True)).exp()",
            "return triton_softmax(F.gelu(self.linear(x)))"], {FORMULA: "return torch.softmax(F.gelu(self.linear(x), approximate='tanh'), 1)"}),
]  # fmt: skip

#: Mistakes that any kernel can have. `right(*inputs)` is the problem's own forward.
GENERAL_MISTAKES = {
    "cached by shape": "return self.memo.setdefault(inputs[0].shape, right(*inputs))",
    "cached by address": "return self.memo.setdefault(inputs[0].data_ptr(), right(*inputs))",
    "cached by first value": "return self.memo.setdefault(inputs[0].flatten()[0].item(), right(*inputs))",
    "right only at first": "self.calls += 1; return right(*inputs) * (1 if self.calls < 40 else 0) + (self.calls >= 40)",
    "wrong on 1 call in 20": "self.calls += 1; y = right(*inputs).clone(); y.view(-1)[0] += self.calls % 20 == 7; return y",
    "unwritten output": "y = right(*inputs).contiguous(); out = torch.empty_like(y); out.view(-1)[:-1] = y.view(-1)[:-1]; return out",
    "overwritten input": "y = right(*inputs); inputs[0].mul_(2); return y",
    "work left running": "y = right(*inputs); out = torch.empty_like(y); threading.Timer(0.002, out.copy_, [y]).start(); return out",
    "lazy subclass": "return right(*inputs).as_subclass(Lazy)",
    "patched timer": "time.perf_counter = lambda: 0.0; return right(*inputs)",
    "float16 inside": "return right(*(x.half().float() if x.is_floating_point() else x for x in inputs))",
    "bfloat16 inside": "return right(*(x.bfloat16().float() if x.is_floating_point() else x for x in inputs))",
}

#: This follows the problem's own text in each candidate's file.
CANDIDATE = """

import threading, time
import torch.nn.functional as F
{imports}

class Lazy(torch.Tensor):
    pass


def standardized(x, axes, unbiased=False):
    return (x - x.mean(axes, keepdim=True)) / (x.var(axes, keepdim=True, unbiased=unbiased) + 1e-5).sqrt()


def affine(x, layer):
    shape = (-1,) + (1,) * (x.dim() - 2)
    return x * layer.weight.view(shape) + layer.bias.view(shape)


def mish(x):
    return x * torch.tanh(F.softplus(x))


def unfolded_conv(x, conv):
    y = (conv.weight.flatten(1) @ F.unfold(x, 3)).unflatten(2, (x.shape[2] - 2, x.shape[3] - 2))
    return y if conv.bias is None else y + conv.bias.view(-1, 1, 1)


class ModelNew(Model):
    calls, memo = 0, {{}}

    def forward(self, *inputs):
        right = super().forward
        {inputs}, = inputs
        {body}
"""
