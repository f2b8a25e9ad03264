"""Tasks through whole commands: a plug-in's, and those of models that write on other runtimes."""

import json
from pathlib import Path

import pytest
import tiny_models
import torch
import transformers
from command import codes, install, of_metric
from judged_sides import saved_script, write_rows
from real_models import edit_json
from saved_folders import predict
from task_models import write_task_models

ONCE = "--iterations 1 --warmup 0"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a", "very"]
TEXTS = ["good", "a very very bad film", "a film", "very good film"]


def write_model(kind, model_class, **settings):
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(WORDS)}, model_max_length=128)
    config = tiny_models.TINY[kind]()
    config.update({"initializer_range": 0.5, "init_std": 0.3, "vocab_size": len(WORDS), **settings})
    torch.manual_seed(0)
    model = model_class(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained("model")
    return model, tokenizer


def test_the_columns_and_both_answers_are_shown(cli):
    write_task_models()
    shown = cli(f"run reader/right --vs model=reader/ends_late --same-model --data squad.json {ONCE}", status=1).stdout
    words = " ".join(shown.split())
    assert "answer F1 100.00% -> 50.00%" in words
    assert "Columns: text=question, pair=context, label=answers." in words
    assert 'baseline: "six", candidate: "six w1 noon"' in words
    assert "5 of 100 inputs that got worse" in words


@pytest.mark.slow
def test_a_plug_in_adds_a_task_that_is_judged_and_saved(cli, folder, monkeypatch):
    install(Path(__file__).parents[2] / "examples" / "plugin", folder, monkeypatch)
    names = ["cold", "mild", "warm"]
    model, tokenizer = write_model("bert", transformers.BertForSequenceClassification, id2label=dict(enumerate(names)))
    logits = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits
    expected = [[names[number] for number in row] for row in logits.topk(2).indices]
    data = write_rows({"text": text, "label": "mild"} for text in TEXTS)
    document = cli.json(f"run ./model --task top-two --data {data} --vs attention=eager --save out {ONCE}")
    quality = of_metric(document)[0]["quality"]
    assert quality["metric"] == "top_two_accuracy"
    assert quality["baseline"] == sum("mild" in answer for answer in expected) / len(TEXTS)
    monkeypatch.delenv("PYTHONPATH")
    assert predict("out/baseline", TEXTS) == [expected]


@pytest.mark.slow
def test_an_export_writes_what_generate_writes(cli):
    model, tokenizer = write_model("bart", transformers.BartForConditionalGeneration)
    settings = {"num_beams": 2, "forced_bos_token_id": 5, "max_length": 7, "min_length": 5}
    edit_json("model/generation_config.json", **settings)
    tokens = (model.generate(tokenizer(text, return_tensors="pt").input_ids, **settings)[0] for text in TEXTS)
    expected = [tokenizer.decode(own, skip_special_tokens=True) for own in tokens]
    data = write_rows({"text": text, "reference": answer} for text, answer in zip(TEXTS, expected))
    document = cli.json(f"run ./model --data {data} --batch 2 --vs runtime=onnxruntime --save out {ONCE}")
    quality = of_metric(document)[0]["quality"]
    assert (quality["metric"], quality["baseline"], quality["candidate"]) == ("chrf", 1, 1)
    assert list(predict("out/runtime-onnxruntime", TEXTS)[0]) == expected
    assert "transformers" not in Path("out/runtime-onnxruntime/requirements.txt").read_text()
    assert json.loads(Path("out/baseline/task.json").read_text())["generation"]["forced_bos_token_id"] == 5


@pytest.mark.slow
def test_a_random_head_is_timed_and_neither_judged_nor_saved(cli):
    write_model("bert", transformers.BertModel)
    words = f"run ./model --task text-classification --data {write_rows(TEXTS)} --vs attention=eager --save out {ONCE}"
    document = cli.json(words, status=2)
    assert of_metric(document)[0]["correct"] == "unknown"
    assert "weights_drawn" in codes(document["results"][0])
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_decoder_that_generate_measured_is_saved_for_onnxruntime():
    model, tokenizer = write_model("llama", transformers.LlamaForCausalLM, eos_token_id=None)
    edit_json("model/generation_config.json", repetition_penalty=1.5)
    ids = tokenizer(TEXTS[1], return_tensors="pt").input_ids
    tokens = model.generate(ids, max_new_tokens=6, repetition_penalty=1.5)[0, ids.numel() :]
    script = saved_script("model", workload="generate", runtime="onnxruntime", new_tokens=6)
    assert list(script.load()(TEXTS[1:2])) == [tokenizer.decode(tokens, skip_special_tokens=True)]


@pytest.mark.slow
def test_a_decoder_that_is_saved_for_torch_keeps_the_settings_that_were_measured():
    write_model("llama", transformers.LlamaForCausalLM, eos_token_id=None)
    threads = torch.get_num_interop_threads()
    script = saved_script("model", workload="generate", inter_op_threads=threads, new_tokens=2)
    assert f"torch.set_num_interop_threads({threads})" in Path(script.__file__).read_text()
