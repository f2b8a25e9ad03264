"""Tiny exports for several tasks, with planted mistakes and honest changes, and the data that shows them.

Each model looks its tokens up in a table, so its right answers are known, and it runs in microseconds.
"""

import csv
import json
import random
from pathlib import Path

import numpy

FILLERS = [f"w{number}" for number in range(40)]
WORDS = ["[PAD]", "[UNK]", "ada", "berg", "oslo", "acme", "six", "noon", "good", "query", *FILLERS]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "B-ORG"]
ROWS = 400


def _table(columns, **rows):
    """Return a table of zeros with a row for each word, and these rows filled in."""
    table = numpy.zeros((len(WORDS), columns), "float32")
    for word, row in rows.items():
        table[WORDS.index(word)] = row
    return table


def _write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))


def _write_model(folder, architecture, outputs, labels=(), **config):
    """Write an export. `outputs` maps each output's name to its table, and to how it reduces the tokens, if it does."""
    import onnx
    import tokenizers
    from onnx import TensorProto, helper, numpy_helper

    _write_json(
        f"{folder}/config.json", {"architectures": [architecture], "id2label": dict(enumerate(labels)), **config}
    )
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[PAD]", 0), ("[PAD]", 0))
    tokenizer.save(f"{folder}/tokenizer.json")
    nodes, tables = [], []
    for name, (table, reduction) in outputs.items():
        tables.append(numpy_helper.from_array(table.astype("float32"), f"{name}_table"))
        nodes.append(
            helper.make_node("Gather", [f"{name}_table", "input_ids"], [f"{name}_rows" if reduction else name])
        )
        if reduction:
            nodes.append(helper.make_node(reduction, [f"{name}_rows"], [name], axes=[1], keepdims=0))
    tokens = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    graph = helper.make_graph(nodes, "lookup", [tokens], declared, tables)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=9), f"{folder}/model.onnx"
    )


def _write_csv(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def _taggers(generator):
    right = {"ada": 1, "berg": 2, "oslo": 3, "acme": 4}
    forms = {
        "right": right,
        "scaled": right,
        "other_names": right,
        "blind": {},
        "other_type": {**right, "oslo": 4},
        "split_names": {**right, "berg": 1},
        "rare_type_lost": {**right, "acme": 0},
    }
    for form, tags in forms.items():
        table = _table(len(TAGS), **{word: numpy.eye(len(TAGS))[tag] for word, tag in tags.items()})
        labels = ["O", "B-LOC", "I-LOC", "B-PER", "B-ORG"] if form == "other_names" else TAGS
        outputs = {"logits": (table * (3 if form == "scaled" else 1), None)}
        _write_model(f"tagger/{form}", "BertForTokenClassification", outputs, labels)
    sentences = []
    for number in range(ROWS):
        names = ["ada", "berg", "w0", "oslo", *(["w0", "acme"] if number % 50 == 0 else [])]
        sentences.append(generator.choices(FILLERS, k=10) + names + generator.choices(FILLERS, k=10))
    blocks = ("".join(f"{word} {TAGS[right.get(word, 0)]}\n" for word in words) for words in sentences)
    Path("tagged.conll").write_text("\n".join(blocks))
    Path("untagged.txt").write_text("\n".join(map(" ".join, sentences)))


def _readers(generator):
    forms = {
        "right": ("six", "six"),
        "scaled": ("six", "six"),
        "ends_late": ("six", "noon"),
        "other_word": ("noon",) * 2,
    }
    for form, words in forms.items():
        tables = (_table(1, **{word: 20 if form == "scaled" else 10})[:, 0] for word in words)
        outputs = {name: (table, None) for name, table in zip(("start_logits", "end_logits"), tables)}
        _write_model(f"reader/{form}", "BertForQuestionAnswering", outputs)
    asked = [{"question": "query", "answers": [{"text": "six"}]}]
    contexts = (" ".join([*generator.choices(FILLERS, k=8), "six", "w1", "noon"]) for _ in range(ROWS))
    _write_json("squad.json", {"data": [{"paragraphs": [{"context": text, "qas": asked} for text in contexts]}]})


def _scorers(generator):
    """A text's score is the sum of its words' values, and `good` outweighs all the others."""
    values = _table(1, good=50, **{word: generator.random() for word in FILLERS})
    noise = _table(1, **{word: generator.random() for word in FILLERS})
    forms = {
        "ranker": {"right": values, "scaled": 3 * values + 1, "reversed": -values, "constant": 0 * values},
        "rater": {
            "right": values,
            "rounded": values.astype("float16"),
            "shifted": values + 0.3,
            "noisy": values + noise,
        },
    }
    for task, tables in forms.items():
        for form, table in tables.items():
            _write_model(
                f"{task}/{form}",
                "BertForSequenceClassification",
                {"logits": (table, "ReduceSum")},
                ["score"],
                problem_type="regression",
            )
    pairs = [
        (f"query {query}", " ".join([*generator.choices(FILLERS, k=5), "w0" if place else "good"]), int(place == 0))
        for query in range(120)
        for place in range(4)
    ]
    _write_csv("pairs.csv", ["query", "passage", "label"], pairs)
    _write_csv("unjudged_pairs.csv", ["query", "passage"], [pair[:2] for pair in pairs])
    texts = [generator.choices(FILLERS, k=6) for _ in range(2 * ROWS)]
    ratings = [
        (" ".join(words), values[list(map(WORDS.index, words))].sum() + generator.gauss(0, 0.2)) for words in texts
    ]
    _write_csv("ratings.csv", ["text", "score"], ratings)


def _topic_finders(generator):
    topics = ["oslo", "acme", "noon"]
    right = _table(3, **dict(zip(topics, 2 * numpy.eye(3)))) - 1
    for form, table in {"right": right, "shifted": right - [0, 0, 1.5]}.items():
        settings = {"problem_type": "multi_label_classification"}
        _write_model(
            f"topics/{form}", "BertForSequenceClassification", {"logits": (table, "ReduceMax")}, topics, **settings
        )
    labels = [generator.sample(topics, generator.randint(0, 2)) for _ in range(ROWS)]
    rows = ({"text": " ".join(own + generator.choices(FILLERS, k=5)), "labels": own} for own in labels)
    Path("topics.jsonl").write_text("\n".join(map(json.dumps, rows)))


def _embedders():
    from safetensors.numpy import save_file

    generator = numpy.random.default_rng(0)
    states = generator.standard_normal((len(WORDS), 16))
    dense, other_dense = generator.standard_normal((2, 16, 16)).astype("float32")
    for form in ("right", "rounded", "other_pooling", "other_dense", "pools_in_graph", "other_prompt"):
        folder = f"embedder/{form}"
        outputs = {"token_embeddings": (states.astype("float16") if form == "rounded" else states, None)}
        if form == "pools_in_graph":
            outputs["sentence_embedding"] = (states, "ReduceMax")
        _write_model(folder, "BertModel", outputs)
        steps = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense"}
        _write_json(
            f"{folder}/modules.json", [{"path": path, "type": f"models.{kind}"} for path, kind in steps.items()]
        )
        _write_json(f"{folder}/1_Pooling/config.json", {"pooling_mode": "cls" if form == "other_pooling" else "mean"})
        _write_json(f"{folder}/2_Dense/config.json", {"activation_function": "torch.nn.Identity"})
        save_file(
            {"linear.weight": other_dense if form == "other_dense" else dense}, f"{folder}/2_Dense/model.safetensors"
        )
        if form == "other_prompt":
            prompts = {"prompts": {"query": "query " * 4}, "default_prompt_name": "query"}
            _write_json(f"{folder}/config_sentence_transformers.json", prompts)


def write_task_models():
    """Write all the models and their data into the current folder."""
    generator = random.Random(0)
    for write in (_taggers, _readers, _scorers, _topic_finders):
        write(generator)
    _embedders()
