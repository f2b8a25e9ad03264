import contextlib
import json

import pytest
import yaml
from command import of_metric

from infermeter import UsageError
from infermeter.formats.config import ConfigRequest, optimum_keys, plan_config

SUITE = """
iterations: 5
warmup: 1
set: {answer: 2}
cases:
  - {name: naps, model: "f.py:nap", set: {ms: [1, 2]}}
  - {name: versus, model: "f.py:nap", iterations: 10, vs: set=ms=3}
"""


def cases(path, *overrides):
    return [group.cases[0].given() for group in plan_config(ConfigRequest(path, overrides)).groups]


@pytest.mark.slow
def test_a_suite_runs_with_its_own_effort_for_each_case_and_its_result_runs_again(cli, folder):
    (folder / "suite.yaml").write_text(SUITE)
    assert "2 cases" in cli("run --config suite.yaml --name 'na*' --dry-run").stdout
    assert not (folder / ".infermeter").exists()
    first = cli.json("run --config suite.yaml -o first.jsonl")
    assert [each["metrics"]["latency"]["count"] for each in first["results"]] == [5, 5, 10, 10]
    assert first["results"][1]["case"]["params"] == {"answer": 2, "ms": 2}
    again = cli.json("run --config first.jsonl")
    assert [each["case"] for each in again["results"]] == [each["case"] for each in first["results"]]
    assert len(of_metric(again)) == 1


def test_a_flag_that_a_candidate_turned_off_stays_off_in_a_rerun(cli, folder):
    (folder / "texts.txt").write_text("a\nbb\nccc\n")
    (folder / "m.py").write_text("def model():\n    return lambda texts: [len(text) for text in texts]\n")
    candidate = "--vs 'sort-by-length=false threads=1'"
    cli(f"run m.py:model --data texts.txt --sort-by-length {candidate} --iterations 2 --warmup 0 -o first.jsonl")
    cases = [each["case"] for each in cli.json("run --config first.jsonl")["results"]]
    assert [bool(case.get("sort_by_length")) for case in cases] == [True, False]


def test_toml_and_the_command_line_has_the_last_word(cli, folder):
    (folder / "suite.toml").write_text('model = "f.py:nap"\nseed = 1\n[set]\nms = 1\nanswer = 2\n')
    (listed,) = cli.json("run --config suite.toml --dry-run --seed 7 --set ms=5")["cases"]
    assert (listed["case"]["seed"], listed["case"]["params"]) == (7, {"ms": 5, "answer": 2})


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("model: m\nbacth: 1", "Did you mean batch"),
        ("model: m\nbatch: [1\n", "line 3"),
        ("- 1", "keys with values"),
        ("model: !!python/object/apply:os.getpid []", "constructor"),
        (
            "a: &a [1,1,1,1,1,1,1,1]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 8}]\n" for a, b in zip("abcdefg", "bcdefgh")),
            "limit",
        ),
        ("backend: {model: '${oc.decode:1}'}", "cannot be put together"),
        ("backend: {model: '${oc.env:NOT_SET_ANYWHERE}'}", "NOT_SET_ANYWHERE"),
        (
            "backend: {model: '${a0}'}\na40: x\n" + "".join(f"a{n}: '${{a{n + 1}}}${{a{n + 1}}}'\n" for n in range(40)),
            "without end",
        ),
        (
            "backend: {model: '${a0}'}\na14: x\n"
            + "".join(f"a{n}: [{', '.join([repr(f'${{a{n + 1}}}')] * 9)}]\n" for n in range(14)),
            "without end",
        ),
        ("defaults: [c]", "includes itself"),
        ("backend: {model: '${name}'}\nname: '${backend.model}'", "refers to itself"),
        ("backend: {model: m, no_wieghts: true}", "Did you mean backend.no_weights"),
    ],
)
def test_a_bad_config_is_told(tmp_path, text, told):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UsageError, match=told):
        cases(tmp_path / "c.yaml")


def test_hydras_defaults_includes_interpolation_overrides_and_sweeps(tmp_path):
    (tmp_path / "_base_.yaml").write_text(
        "defaults: [benchmark, {backend: pytorch}, _self_]\nbackend: {device: cuda, seed: 1}"
    )
    (tmp_path / "_sweep_.yaml").write_text(
        "hydra: {sweeper: {params: {backend.no_weights: 'true,false'}}, run: {dir: '${now:%H}'}}"
    )
    (tmp_path / "c.yaml").write_text(
        "defaults: [_base_, _sweep_, _self_, {override backend: onnxruntime}]\nname: net\n"
        "backend: {device: cpu, model: 'acme/${name}', _target_: os.abort}"
    )
    found = cases(tmp_path / "c.yaml", "+scenario.input_shapes.batch_size=1,8", "name=other")
    assert [(each.get("random_weights"), each["batch"]) for each in found] == [
        (True, 1),
        (True, 8),
        (None, 1),
        (None, 8),
    ]
    assert {"model": "acme/other", "runtime": "onnxruntime", "device": "cpu", "seed": 1}.items() <= found[0].items()
    assert "backend._target_" in plan_config(ConfigRequest(tmp_path / "c.yaml")).notes[0]


COMPILED, GENERATING = "backend.torch_compile=true", "backend.task=text-generation"
TORCHRUN, ORT = "launcher=torchrun", "backend=onnxruntime"
# Overrides, to the case fields or settings that they give, or to a part of the refusal.
TABLE = {
    "backend.name=vllm": "generate --url",
    "backend.task=fill-mask backend.device=cuda backend.seed=3": {"task": "fill-mask", "device": "cuda", "seed": 3},
    "backend.library=diffusers scenario.call_kwargs.eta=1": {"library": "diffusers", "call_arg": {"eta": 1}},
    f"{GENERATING} backend.processor=other backend.cache_implementation=static": {
        "tokenizer": "other",
        "kv_cache": "static",
    },
    "backend.device_ids='0,1'": {"env": {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "0,1"}},
    "backend.inter_op_num_threads=3 backend.intra_op_num_threads=5": {"inter_op_threads": 3, "threads": 5},
    "backend.model_kwargs.n_layer=1 backend.hub_kwargs.revision=v2": {"model_arg": {"n_layer": 1}, "revision": "v2"},
    "backend.model_kwargs.dropout=0.0 backend.model_kwargs.tied=false backend.model_kwargs.force_download=false": {
        "model_arg": {"dropout": 0.0, "tied": False}
    },
    "scenario.input_shapes=5": "names and values",
    f"{ORT} {COMPILED}": "for the pytorch backend",
    "backend.hub_kwargs.cache_dir=/x": "HF_HOME",
    "backend.task=image-text-to-text backend.processor_kwargs.size=[1,2]": {"processor_arg": {"size": [1, 2]}},
    "backend.no_weights=true backend.torch_dtype=float16": {"random_weights": True, "dtype": "float16"},
    "backend.torch_dtype=auto": "must say its dtype",
    "backend.device=cuda backend.device_map=auto": {"device_map": "auto"},
    "backend.eval_mode=false backend.to_bettertransformer=true": {"train_mode": True, "attention": "sdpa"},
    "backend.attn_implementation=eager backend.allow_tf32=true": {"attention": "eager", "matmul_precision": "high"},
    "backend.device=cpu backend.autocast_enabled=true": {"autocast": "bfloat16"},
    "backend.autocast_enabled=true backend.autocast_dtype=float16": {"autocast": "float16"},
    f"{COMPILED} backend.torch_compile_target=forward": {"runtime": "torch-compile", "compile_target": "forward"},
    f"{COMPILED} backend.torch_compile_config.mode=default backend.torch_compile_config.fullgraph=true": {
        "compile_mode": "default",
        "compile_option": {"fullgraph": True},
    },
    "backend.quantization_scheme=bnb backend.quantization_config.load_in_4bit=true": {
        "quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}
    },
    "backend.deepspeed_inference=true": "needs launcher",
    f"{TORCHRUN} backend.deepspeed_inference=true backend.deepspeed_inference_config.max_tokens=9": {
        "parallel": "deepspeed",
        "deepspeed_option": {"max_tokens": 9},
    },
    f"{TORCHRUN} launcher.nproc_per_node=4 backend.tp_plan=auto": {"ranks": 4, "parallel": "tensor"},
    f"{TORCHRUN} launcher.max_nodes=2": "one machine",
    "backend.peft_type=LORA backend.peft_config.r=4": {"peft": "LORA", "peft_option": {"r": 4}},
    f"{ORT} backend.use_io_binding=false backend.auto_optimization=O2": {
        "io_binding": "off",
        "optimization": "extended",
    },
    f"{ORT} backend.auto_quantization=avx2": {"quantize": "dynamic-int8"},
    "scenario.iterations=7 scenario.duration=0 scenario.warmup_runs=0": {"iterations": 7, "warmup": 0},
    "scenario.iterations=7 scenario.duration=3 scenario.energy=true": {"iterations": None, "time": 3, "energy": True},
    "backend.task=multiple-choice scenario.input_shapes.num_choices=3 scenario.input_shapes.sequence_length=9": {
        "choices": 3,
        "seq": 9,
        "batch": 2,
    },
    "scenario.forward_kwargs.use_cache=true": {"call_arg": {"use_cache": True}},
    "scenario.new_tokens=5": {"workload": "generate", "new_tokens": 5},
    f"{GENERATING} scenario.generate_kwargs.num_beams=2": {
        "workload": "call",
        "generate_arg": {"num_beams": 2, "max_new_tokens": 100},
    },
    f"{GENERATING} scenario.generate_kwargs.do_sample=true scenario.generate_kwargs.top_k=5": {"top_k": 5},
    "scenario=training scenario.training_arguments.per_device_train_batch_size=6": {"workload": "train", "batch": 6},
    "scenario=energy_star": "--energy",
    "launcher.device_isolation=true launcher.device_isolation_action=error": {"gpu_sharing": "stop"},
    "launcher.device_isolation_action=kill": "never killed",
    "launcher.numactl=true launcher.numactl_kwargs.cpunodebind=0 launcher.numactl_kwargs.membind=0": {"numa_node": 0},
}


@pytest.mark.parametrize("overrides", TABLE)
def test_each_key_is_honoured_or_refused_with_its_equivalent(tmp_path, overrides):
    (tmp_path / "c.yaml").write_text("backend: {model: m}")
    asked = ConfigRequest(tmp_path / "c.yaml", overrides.split())
    if isinstance(TABLE[overrides], str):
        with pytest.raises(UsageError, match=TABLE[overrides]):
            plan_config(asked)
        return
    (group,) = plan_config(asked).groups
    assert TABLE[overrides].items() <= {**vars(group.sampling_settings), **group.cases[0].given()}.items()


@pytest.mark.parametrize("key", [key for key, row in optimum_keys.KEYS.items() if row.meaning.startswith("No effect")])
def test_a_key_without_effect_is_named(tmp_path, key):
    tree = "set"
    for step in reversed(key.split(".")):
        tree = {step: tree}
    (tmp_path / "c.yaml").write_text(yaml.dump({**tree, "backend": {"model": "m", **tree.get("backend", {})}}))
    assert key in plan_config(ConfigRequest(tmp_path / "c.yaml")).notes[0]


def test_config_dir_and_name_are_taken_as_that_tool_takes_them(cli, folder):
    (folder / "c.yaml").write_text("backend: {model: m}")
    listed = cli("run --config-dir . --config-name c -m backend.seed=1,2 --dry-run --format json")
    assert [each["case"]["seed"] for each in json.loads(listed.stdout)["cases"]] == [1, 2]
    assert "backend.task is not set" in listed.stderr


def test_a_suites_names_and_paths(tmp_path):
    (tmp_path / "h.py").touch()
    (tmp_path / "s.yaml").write_text(
        "cases: {bert: {model: a, vs: 'model=h.py:f seed=2'}, roberta: {model: b}, again: {model: b, iterations: 4}}"
    )
    (group,) = plan_config(ConfigRequest(tmp_path / "s.yaml", names="bert")).groups
    assert (group.cases[1].model, group.cases[1].seed) == (f"{tmp_path}/h.py:f", 2)
    assert "again repeats a case of roberta" in plan_config(ConfigRequest(tmp_path / "s.yaml")).notes[0]


def test_a_swept_key_that_is_a_number_is_refused_by_name(tmp_path):
    (tmp_path / "c.yaml").write_text("backend: {model: m}\nhydra: {sweeper: {params: {7: '1,2'}}}")
    with pytest.raises(UsageError, match=r"7 \(it is not known"):
        plan_config(ConfigRequest(tmp_path / "c.yaml"))


def test_the_environment_is_the_only_resolver_even_where_a_program_has_registered_more(tmp_path, monkeypatch):
    from omegaconf import OmegaConf

    called = []
    OmegaConf.register_resolver("launch", called.append, replace=True)
    monkeypatch.setenv("OWNER", "acme")
    (tmp_path / "c.yaml").write_text("name: net\nbackend: {model: '${env:OWNER}/${oc.env:NOT_SET_ANYWHERE,${name}}'}")
    assert cases(tmp_path / "c.yaml")[0]["model"] == "acme/net"
    for text in ("${launch:x}", "${ launch :x}", "${${name}:x}"):
        (tmp_path / "c.yaml").write_text(f"name: launch\nbackend: '{text}'")
        for overrides in ([], ["backend.model=m"]):
            with contextlib.suppress(UsageError):
                cases(tmp_path / "c.yaml", *overrides)
    assert not called
