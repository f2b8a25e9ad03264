"""optimum-benchmark's configs as its releases of 2023 saved them, with every key at its default."""

import pytest

from infermeter import UsageError
from infermeter.formats.config import ConfigRequest, plan_config

SAVED = """experiment_name: old
model: acme/decoder
device: cpu
task: text-generation
backend: {name: pytorch, disable_grad: true, delete_cache: false, use_flash_attention_2: false}
benchmark: {name: inference, can_generate: true, new_tokens: 8}
"""


def case_of(tmp_path, *overrides):
    (tmp_path / "c.yaml").write_text(SAVED)
    (group,) = plan_config(ConfigRequest(tmp_path / "c.yaml", overrides)).groups
    return group.cases[0]


def test_a_saved_config_is_one_case(cli, folder):
    (folder / "c.yaml").write_text(SAVED)
    (listed,) = cli.json("run --config c.yaml --dry-run")["cases"]
    assert [listed["case"][key] for key in ("model", "workload", "new_tokens")] == ["acme/decoder", "generate", 8]


def test_keys_that_ask_for_nothing_change_nothing(tmp_path):
    idle = [
        *("initial_isolation_check=true", "continous_isolation_check=true", "continuous_isolation=true"),
        *("isolation_check_interval=1", "use_ddp=false", "ddp_config.min_nodes=1", "load_in_8bit=false"),
        *("optimization=false", "optimization_config.optimization_level=1", "auto_calibration_config.method=x"),
        *("enable_profiling=false", "device_id=0", "intra_op_num_threads=-1"),
    ]
    more = ("benchmark.can_diffuse=false", "hydra.job_logging.version=1", "hydra.job.name=x")
    assert case_of(tmp_path, *(f"backend.{each}" for each in idle), *more) == case_of(tmp_path)


def test_keys_that_ask_for_something_are_honoured_or_refused(tmp_path):
    assert case_of(tmp_path, "backend.use_flash_attention_2=true").attention == "flash_attention_2"
    assert case_of(tmp_path, "backend.load_in_4bit=true").quantization_config == {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
    }
    assert case_of(tmp_path, "~task", "~benchmark.new_tokens").workload == "generate"
    assert case_of(tmp_path, "~task", "benchmark.can_generate=false").workload == "call"
    for override, told in (("disable_grad=false", "without gradients"), ("use_ddp=true", "--ranks")):
        with pytest.raises(UsageError, match=told):
            case_of(tmp_path, f"backend.{override}")
