"""A local model that answers prompts as a server would."""

import language_models
import pytest
import torch
import transformers
from judged_sides import job_of, prepare

from infermeter.errors import Unsupported
from infermeter.workloads.generate.worker.answering import LocalAnswerer
from infermeter.workloads.serve.answers.messages import AskPrompts, Prompt

TEXTS = ["red river", "the horse and the night and the water and the road to the sea " * 3 + "story"]
ANSWER_TOKENS = 6


@pytest.fixture(autouse=True)
def restore_threads(monkeypatch):
    """Undo the thread counts that preparing a model sets for its whole process."""
    monkeypatch.setenv("PJRT_NPROC", "1")
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("kv_cache", ["dynamic", "static"])
def test_prompts_of_any_length_get_the_answers_of_transformers(folder, kv_cache):
    path = language_models.save_with_tokenizer(folder / "llama")
    side = prepare(path, workload="generate", kv_cache=kv_cache, batch=2, prompt_tokens=4, new_tokens=2)
    prompts = [Prompt("line 1", text, new_tokens=ANSWER_TOKENS) for text in TEXTS]
    answers = side.answer(AskPrompts(None, prompts))

    model = transformers.AutoModelForCausalLM.from_pretrained(path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    for text, answer in zip(TEXTS, answers, strict=True):
        prompt_ids = tokenizer(text, return_tensors="pt").input_ids
        written = model.generate(prompt_ids, max_new_tokens=ANSWER_TOKENS)[0, prompt_ids.numel() :]
        with torch.no_grad():
            first_probability = model(prompt_ids).logits[0, -1].softmax(-1).max().item()
        assert answer.text == tokenizer.decode(written, skip_special_tokens=True)
        assert answer.positions[0].probabilities[0] == pytest.approx(first_probability, rel=1e-3)


def test_a_model_that_was_compiled_for_one_prompt_answers_no_others(folder):
    job = job_of("acme/llama", workload="generate", runtime="jax")
    with pytest.raises(Unsupported, match="compiled for the timed prompt alone"):
        LocalAnswerer(job, started=None)


@pytest.mark.slow
def test_an_exported_cache_refuses_an_answer_that_it_has_no_room_for(folder):
    path = language_models.save_with_tokenizer(folder / "llama")
    (folder / "prompts.txt").write_text("red river\n")
    side = prepare(path, workload="generate", runtime="jax", data=str(folder / "prompts.txt"), new_tokens=2)
    with pytest.raises(Unsupported, match="no room for 6 new tokens"):
        side.answer(AskPrompts(None, [Prompt("line 1", "red river", new_tokens=ANSWER_TOKENS)]))
