"""A quick look at a large text, by which one that no reader could know is refused without being parsed."""

from __future__ import annotations

_LARGE = 1 << 20
_PIECE, _OVERLAP = 4 << 20, 64
#: Every file that a reader knows holds one of these, in some letter case.
_WORDS = (
    "infermeter", "latenc", "benchmark", "throughput", "t/s", "avg_ts", "batch size", "batch_size", "prompt_length",
    "execution time", "run_backward", "requests_per", "num_prompts", "successful requests", "_target_", "runtime(s",
    "runtime (s", "traceback\"", "report.traceback", "}[", "execution_environment", "machine_info",
)  # fmt: skip


def is_junk(data: bytes) -> bool:
    return len(data) > _LARGE and not has_known_word(data)


def has_known_word(data: bytes) -> bool:
    # UTF-16 is searched without its zero bytes.
    pieces = (data[at : at + _PIECE + _OVERLAP].replace(b"\0", b"").lower() for at in range(0, len(data), _PIECE))
    return any(word in piece for piece in pieces for word in map(str.encode, _WORDS))
