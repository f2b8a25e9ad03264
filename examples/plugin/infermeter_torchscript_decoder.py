"""Greedy generation on TorchScript. A trace keeps no cache, so each step reads the whole text, padded to its end."""

import torch
from infermeter_torchscript import start as trace

from infermeter.plugin import Decoder, Program, Unsupported


class LogitsAt(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, text, position):
        return self.model(input_ids=text, use_cache=False).logits.index_select(1, position)[:, 0]


def start(case, program):
    if case.top_k or case.top_p or case.temperature or case.kv_cache or case.device not in (None, "cpu"):
        raise Unsupported("This decoder is greedy, keeps no cache and runs on the CPU. Leave those options out.")
    prompt = program.kwargs["input_ids"]
    text, position = torch.nn.functional.pad(prompt, (0, case.new_tokens - 1)), torch.tensor([0])
    runner = trace(case, Program(LogitsAt(program.function).eval(), (text, position)))

    def prefill(greedy):
        position.fill_(prompt.shape[1] - 1)
        return runner.call()

    def step(tokens):
        text[:, int(position.add_(1))] = tokens
        return runner.call()

    return Decoder(
        prefill,
        pick=lambda logits, greedy: logits.argmax(-1),
        step=step,
        to_numpy=lambda logits: logits.float().numpy(),
        cache_bytes=lambda: None,
        runner=runner,
    )
