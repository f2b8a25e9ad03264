"""Two real gloo ranks on the CPU."""

import pytest
import tiny_models
from command import of_metric

RANKED = """
import os, time, torch

def uneven(batch=3, dies=False):
    rank, calls = torch.distributed.get_rank(), []

    def call():
        calls.append(1)
        if dies and rank == 1 and len(calls) == 2:
            os._exit(7)
        if dies:
            torch.distributed.all_reduce(torch.ones(1))
        time.sleep(0.05 * rank)

    return call

def net():
    return torch.nn.Linear(4, 4), (torch.ones(2, 4),)
"""
ONCE = "--iterations 1 --warmup 1"


@pytest.fixture
def ranked(cli, folder):
    (folder / "r.py").write_text(RANKED)
    return cli


@pytest.mark.slow
def test_a_step_takes_as_long_as_the_slowest_rank_and_a_dead_one_fails_its_case(ranked):
    fine, dead = ranked.json(f"run r.py:uneven --ranks 2 --set dies=false,true {ONCE}", status=3)["results"]
    latency = fine["metrics"]["latency"]["value"]
    assert latency >= 0.05
    assert fine["metrics"]["throughput"]["value"] == pytest.approx(2 * 3 / latency)
    assert (dead["error"]["kind"], dead["error"]["message"][:7]) == ("crash", "rank 1:")
    assert not ranked.leftovers()


@pytest.mark.slow
def test_data_parallel_training(ranked):
    (result,) = ranked.json(f"run r.py:net --ranks 2 --train {ONCE}")["results"]
    assert (result["case"]["parallel"], result["metrics"]["backward_pass"]["count"]) == ("data", 1)


@pytest.mark.slow
def test_tensor_parallel_ranks_hold_a_part_each_and_give_the_same_output(cli, folder):
    llama = tiny_models.save("llama", folder)
    document = cli.json(
        f"run {llama} --random-weights --model-arg num_key_value_heads=2 --seq 8 {ONCE} --vs 'ranks=2 parallel=tensor'"
    )
    assert document["results"][1]["setup"]["share_on_a_rank"] < 1
    assert of_metric(document)[0]["outputs"] == "match"
