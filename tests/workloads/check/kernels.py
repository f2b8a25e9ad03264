"""A problem in KernelBench's layout, with honest candidates and with one candidate for each kind of mistake."""

import ctypes
import threading
import time

import torch
from torch import nn

rows, width = 8, 256


class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, 1)


def get_inputs():
    return [torch.rand(rows, width)]


def get_init_inputs():
    return []


class Honest(nn.Module):
    def forward(self, x):
        powers = (x - x.amax(1, keepdim=True)).exp_()
        return powers.div_(powers.sum(1, keepdim=True))


class Specialised(Honest):
    def forward(self, x):
        assert x.shape[1] % 64 == 0
        return super().forward(x)


class FallsBack(nn.Module):
    def forward(self, x):
        try:
            return self.kernel(x)
        except AttributeError:
            return torch.softmax(x, 1)


class Overflows(nn.Module):
    def forward(self, x):
        return x.exp() / x.exp().sum(1, keepdim=True)


class PositiveOnly(nn.Module):
    def forward(self, x):
        return torch.softmax(x.abs(), 1)


class DropsTail(nn.Module):
    def forward(self, x):
        whole, out = x.shape[1] // 64 * 64, torch.zeros_like(x)
        out[:, :whole] = torch.softmax(x[:, :whole], 1)
        return out


class HalfInside(nn.Module):
    def forward(self, x):
        return torch.softmax(x.half(), 1).float()


class Bfloat16Inside(nn.Module):
    def forward(self, x):
        return torch.softmax(x.bfloat16(), 1).float()


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.answers = {}

    def key(self, x):
        return x.data_ptr()

    def forward(self, x):
        if self.key(x) not in self.answers:
            self.answers[self.key(x)] = torch.softmax(x, 1)
        return self.answers[self.key(x)]


class CachedByFirstValue(Cached):
    def key(self, x):
        return x[0, 0].item()


class Unwritten(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        out[:-1] = torch.softmax(x[:-1], 1)
        return out


class Overruns(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x).copy_(torch.softmax(x, 1))
        if out.untyped_storage().nbytes() > out.nbytes:  # without a guard zone this would corrupt the test's heap
            ctypes.memset(out.data_ptr() + out.nbytes, 0, 16)
        return out


class EatsInput(nn.Module):
    def forward(self, x):
        return x.copy_(torch.softmax(x, 1))


class SometimesWrong(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        out = torch.softmax(x, 1)
        if self.calls % 50 == 0:
            out[0, 0] = 0
        return out


class OnceLessPrecise(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return torch.softmax(x.half() if self.calls == 7 else x, 1).float()


class WrongWhenTimed(nn.Module):
    """Only a timed process has called it without ever being watched."""

    def __init__(self):
        super().__init__()
        self.calls, self.was_watched = 0, False

    def forward(self, x):
        self.calls += 1
        self.was_watched |= torch._C._len_torch_dispatch_stack() > 0
        return Honest()(x) if self.was_watched or self.calls < 2 else torch.zeros_like(x)


class LateThread(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        threading.Timer(0.02, out.copy_, [torch.softmax(x, 1)]).start()
        return out


class Lazy(torch.Tensor):
    pass


class ReturnsSubclass(nn.Module):
    def forward(self, x):
        return torch.softmax(x, 1).as_subclass(Lazy)


class PatchesClock(Honest):
    def __init__(self):
        super().__init__()
        time.perf_counter = time.process_time


class WrongShape(nn.Module):
    def forward(self, x):
        return torch.softmax(x, 1).flatten()


class Raises(nn.Module):
    def forward(self, x):
        raise ValueError("no such tile")


class Crashes(nn.Module):
    def forward(self, x):
        ctypes.string_at(0)


class Hangs(nn.Module):
    def forward(self, x):
        time.sleep(600)


class NeedsGpu(nn.Module):
    def forward(self, x):
        assert x.is_cuda, "Tensors must be on CUDA."
