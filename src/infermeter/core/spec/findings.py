"""The one table of findings: each code, with what is doubtful. A finding's own message gives the remedy."""

#: Maps a heading of docs/reference/findings.md to its codes, each with what it casts doubt on.
FINDINGS = {
    "One measurement": {
        "busy_machine": "Other processes used over a quarter of a core, and over a tenth of the cores, during timing",
        "drift": "Latency moved by over 5%, within each process or over the run",
        "uneven_calls": "The mean and the median tell different stories: some calls stall, or calls have two speeds",
        "memory_grows": "Memory grows steadily from call to call. `memory_growth` has the bytes a call",
        "never_settled": "Warm-up did not end",
        "imprecise": "The time ran out before the interval was within `--uncertainty`, or without that within 15%",
        "one_round": "The time ran out before there was an interval",
        "few_samples": "`--iterations` is too low for a percentile: p90, p95 and p99 need 64, 130 and 662 samples. "
        "The table marks the others with `?`",
        "averaged_samples": "Calls under 25 us are timed several to a sample",
        "non_finite": "The output holds NaN or infinity",
        "outputs_unread": "The output could not be read",
        "inputs_changed": "A call changes its inputs. Each call then gets a copy, where that can be made",
        "repeat_is_cheap": "A call is far quicker on an input that it has seen, so a cache was timed",
        "weights_drawn": "The checkpoint lacks some weights, such as the task's head. They are random, so the model's "
        "answers are neither judged nor saved",
        "autograd_on": "A plain callable runs a torch module with autograd or training mode on",
        "not_applied": "An option such as the dtype or the device had no effect. The row records what was really used",
        "gpu_shared": "Another process was on the GPU. It is never killed",
        "gpu_throttled": "The GPU lowered its clock during the timing, because of heat or its power limit",
        "shared_machine": "Several workers of a cluster are on one machine or device",
        "in_process": "A live object was measured in its own process, so the interval holds for that process only",
        "largest_batch": "How `--batch max` ended",
        "model_not_saved": "`--save` could not write a side, or what it wrote failed its check",
        "edited": "`--resume` found a case's code or files changed, and measured it again",
        "not_saved": "Results could not be written to their file",
    },
    "A comparison": {
        "alternating": "The sides were not in memory together, and took turns process by process",
        "baseline_failed": "The baseline failed, so the first candidate took its place",
        "unfair": "The sides got other weights, inputs, dtype, threads, device or matmul precision, unasked",
        "pause_sensitive": "Pausing changed or broke a side, so the sides took turns process by process",
        "not_sliced": "A long call could not be cut into slices, so whole calls took turns, which cancels less noise",
        "gate_unmeasured": "A gated metric was not measured on both sides, so its gate fails",
        "nothing_compared": "A gate was given, and no case could be compared. It fails",
        "work_not_timed": "A side's timed calls plainly skip the work, as with a cache, so its gate fails",
        "stalls_untimed": "The candidate stalled in its warm-up, and too few calls were timed for a gate to pass",
        "shared_build": "Under `--git`, a revision ran the working tree's build or an installed copy, and fails",
    },
    "Kernels": {
        "weak_problem": "The reference's output hardly depends on its own inputs, so those alone prove nothing",
        "beyond_roofline": "The time is shorter than the machine's peak rates allow for the reference's work",
        "same_operators": "A candidate ran the very torch operators that the reference runs, as after a fall-back",
        "wrong_when_timed": "A side's output was wrong after its timed calls",
        "unpaired_files": "A problem has no candidate of its name, or a candidate no problem",
    },
    "Real inputs": {
        "depends_on_values": "The model's work depends on the values of its inputs, and those were synthetic",
        "fixed_tokens": "`generate` decodes each clip for `--new-tokens`, however long its transcript is",
        "inputs_cut": "Some inputs were longer than the model or `--seq` allows, and were cut",
        "labels_doubted": "The labels do not seem to fit a side's answers",
        "labels_unused": "The data has labels, and the model's task has no use for them",
        "inputs_repeated": "Many inputs are copies of others, and add nothing to the verdict's certainty",
        "outputs_reshaped": "Some outputs have another shape than the baseline's, and count as all wrong",
        "quality_unjudged": "The sides' answers could not be compared",
        "limit_unjudged": "The same, though a limit or a metric was given. That is an error",
        "fails_on_inputs": "The baseline itself raises or gives NaN on a real input, so `--save` does not write it",
        "much_padding": "Over a quarter of what the model computes is padding",
        "new_shapes": "Inputs of new shapes made the runtime compile again. That is kept out of the timed calls",
        "one_pass": "`run` times one forward pass of a model that transcribes token by token",
    },
    "Runtimes": {
        "partly_quantized": "Under half of the weights were quantised",
        "not_quantized": "No product ran on integers",
        "cpu_fallback": "ONNX Runtime's provider did not start or took no node, and the row says `cpu`; or it left "
        "over 2% of the nodes or of their time to the CPU, shape arithmetic apart",
        "provider_fallback": "TensorRT did not start or took no node, and CUDA ran",
        "dtype_fallback": "A half-precision model was cast and computed in float32, and the row says `float32`",
        "not_compiled": "`torch.compile` captured no graph, or gave up after too many recompilations",
        "recompiled": "`torch.compile` or JAX compiled during timed calls",
        "threads": "JAX or OpenVINO runs on another number of threads than was asked for",
        "not_waited": "A callable without arrays returns no JAX array to wait for",
        "fallback": "A JAX callable's result is on another device than the case's",
    },
    "Generation and servers": {
        "prompts_resized": "The prompts of a file were cut or repeated, to one length or to that of their batch",
        "failed_requests": "Some requests gave an error, or their stream was cut",
        "request_adapted": "The server refused the usual request, and got one with a field changed or left out",
        "unseen_tokens": "Empty chunks or hidden tokens came before the first text, so `ttft` may be too long",
        "tokens_uncounted": "The server reported no usage, and there was no tokenizer",
        "bundled_tokens": "Tokens came several to a chunk, and share their gap. The first chunk is taken for one token",
        "other_length": "The server's answers were not of the length asked for",
        "other_prompt_length": "The server counted another number of tokens in a prompt",
        "long_conversations": "Some conversations have more turns than are replayed",
        "templates_differ": "The sides count the same prompts apart by a fixed number of tokens, as other chat "
        "templates or special tokens do",
        "tokenizers_differ": "The sides split the same prompts into other tokens",
        "sent_late": "This machine could not send requests on time",
    },
    "Load and capacity": {
        "overloaded": "Requests come faster than they are answered, so the queue grows",
        "limit_broken": "The load surely does not keep to a `--limit`",
        "limit_open": "There were too few requests to tell whether the load keeps to a `--limit`",
        "no_capacity": "No load keeps to a `--limit`: one request at a time breaks it already",
        "capacity_open": "The search ended without a capacity, or without an interval for it",
        "filled_batches": "The model takes one batch size only, so smaller batches were filled up",
        "crowded": "The instances have more threads than the machine has cores",
    },
    "Layers and operators": {
        "profiled": "Layer times come from ONNX Runtime's profiler, in whole microseconds",
        "averaged_layers": "OpenVINO's counters give one mean for each process",
        "compiled_alone": "Each layer was compiled alone, so nothing is fused across layers",
        "sum_differs": "The rows add up to over 5% more or less than the untouched model takes",
        "no_layer_errors": "The error of each layer could not be measured",
        "loop_overhead": "An empty call takes over a quarter of the operator's time",
        "zero_inputs": "An input is all zeros, on which hardware can run at another speed",
    },
    "Saved results": {
        "separate_runs": "The runs were made at different times, so each interval is widened by `--drift`",
        "options_differ": "The two runs differ in how their cases ran",
        "environment_differ": "The two runs differ in their machine or packages",
        "missing_in_base": "Only the new run has a case",
        "missing_in_new": "Only the base run has a case",
        "newly_failed": "A case used to work, and now fails",
        "not_compared": "A case has no time of the same meaning on both sides",
        "one_number": "A side has one number or one process only, so there is no interval",
        "other_statistic": "One side gives a median, and the other a mean",
        "repeated": "A file holds a case more than once, and the latest is used",
        "unrecorded": "Only one of two tools records an option",
        "torn_line": "A line of a result file was cut off",
    },
    "Other tools' files": {
        "skipped": "A part of the file was left out. The message names the line",
        "truncated": "The file ends early",
        "not_a_number": "A figure could not be read as a number",
        "no_report": "A config comes without its results",
        "percentile_order": "A p99 lies under its p90, or the like",
        "disagrees": "Statistics contradict their samples, which are then used; or a total or a rate does not follow",
        "single_sample": "There is one number only",
        "samples_missing": "There are fewer samples than the count says",
        **dict.fromkeys(
            (
                "biased",
                "duplicated_samples",
                "false_zero",
                "includes_backward",
                "inflated_throughput",
                "not_percentiles",
                "other_meaning",
            ),
            "The tool that wrote the file has a known fault or meaning of its own, which [Formats](formats.md) lists",
        ),
    },
}

#: The code of the finding for a baseline that raises or gives NaN on a real input.
BASELINE_FAULT = "fails_on_inputs"
#: The message of `inputs_changed` after which live sides' outputs cannot be compared.
SHARED_INPUTS_CHANGED = (
    "A call changed the inputs that the sides share, so they did not all work on the same values. "
    "Give each side its own, as in vs=(function, inputs)."
)
#: The code of the finding that some of a side's weights are random, because its checkpoint lacks them.
WEIGHTS_DRAWN = "weights_drawn"
