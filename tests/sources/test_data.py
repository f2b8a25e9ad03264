"""Every form of `--data` gives the same texts and labels, or says what is wrong and where."""

import json
import runpy
import tracemalloc
import wave
from contextlib import closing

import numpy
import pytest

from infermeter.data.rows import RowReader
from infermeter.errors import UsageError
from infermeter.sources.answering import answering_digests
from infermeter.sources.data import read_queries, read_sample
from infermeter.sources.data.spool import spooling
from infermeter.tasks.classification import Classification
from infermeter.tasks.common.class_names import ClassNames
from infermeter.tasks.common.media import read_image, read_sound
from infermeter.tasks.detection import Detection
from infermeter.tasks.entities import Entities
from infermeter.tasks.interface import BadInput, Settings
from infermeter.tasks.question_answering import QuestionAnswering
from infermeter.tasks.reranking import Reranking
from infermeter.tasks.speech import Speech
from infermeter.tasks.text_to_text import TextToText

ROWS = [('a "fine", film', 1), ("dull; très dull", 0)]
CLASSES = ClassNames(["NEGATIVE", "POSITIVE"])
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
FILES = {
    "plain.csv": 'text,label\n"a ""fine"", film",1\ndull; très dull,0\n',
    "excel.csv": '\ufeffReviews\r\n\r\nLabel;Sentence;\r\n1,0;"a ""fine"", film";\r\n;;\r\n0,0;"dull; très dull";\r\n',
    "numbers.tsv": 'text\tlabel\na "fine", film\t1.000e+00\ndull; très dull\t0.0\n',
    "bare.tsv": 'sentence\tlabel\na "fine", film\tpositive\ndull; très dull\tNegative\n',
    "table.txt": 'text\tlabel\na "fine", film\t1\ndull; très dull\t0\n',
    "one_known_name.txt": 'tweet\tlabel\na "fine", film\t1\ndull; très dull\t0\n',
    "title.csv": 'Sentiment,\ntext,label\n"a ""fine"", film",1\ndull; très dull,0\n',
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=1),
    "under_a_key.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({"text": [text for text, _ in ROWS], "label": [True, False]}),
    "pairs.json": json.dumps(ROWS),
    "rows.py": f"def rows():\n    yield from {ROWS}\n",
}


def splitter(task_class, folder, role="text", columns=None):
    task = task_class(folder, Settings(reads=role, labels=CLASSES.names))
    return RowReader(task, columns or {}, folder).split


@pytest.fixture
def read(tmp_path):
    def rows(name, content=None, most=None, seed=0, role="text", task=Classification, **columns):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        name += ":rows" * name.endswith(".py")
        with closing(read_sample(str(tmp_path / name), columns, most, seed, tmp_path)) as sample:
            split = splitter(task, sample.folder, role, columns)
            return [split(row.item) if role else row.item for row in sample]

    return rows


def numbered(rows):
    return sorted((text, CLASSES.number(label)) for text, label in rows)


@pytest.mark.parametrize("name", FILES)
def test_each_form_gives_the_same_rows(read, name):
    assert numbered(read(name, FILES[name])) == ROWS


def test_parquet_and_utf16(read, tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "rows.parquet")
    assert numbered(read("rows.parquet")) == numbered(read("wide.tsv", FILES["bare.tsv"].encode("utf-16"))) == ROWS


def test_pairs_and_named_columns(read):
    assert read("a.csv", "id,premise,hypothesis,label\n7,p,h,1\n") == [(("p", "h"), "1")]
    assert read("b.csv", "q,a,label\nx,y,1\n", text="a", pair="q", label="none") == [(("y", "x"), None)]
    assert read("c.tsv", "1\tgood\n", text="2", label="1") == [("good", "1")]
    assert sorted(read("d.txt", "one, two\n\nthree\n")) == [("one, two", None), ("three", None)]


def test_a_quotation_that_never_closes_swallows_no_row(read):
    assert len(read("a.tsv", 'text\tlabel\n"open\t1\nnext\t0\n')) == 2
    assert len(read("b.tsv", 'text\tlabel\n"open\t1\nnext\t0\nshut"\t0\nlast\t1\t\n')) == 4


def test_a_title_is_no_header(read):
    assert sorted(read("a.csv", "Sentiment,\ntext,stars\ngood,1\nbad,0\n")) == [("bad", None), ("good", None)]


SENTENCES = [(["#", "1", "Oslo"], ["O", "O", "B-LOC"]), (["Maria", "Berg", "left"], ["B-PER", "I-PER", "O"])]
TAGGED = {
    "2003.txt": "-DOCSTART- -X- -X- O\n\n# # O O\n1 CD O O\nOslo NNP O B-LOC\n\n"
    "Maria N O B-PER\nBerg N O I-PER\nleft V O O\n",
    "tabs.tsv": "#\tO\r\n1\tO\r\nOslo\tB-LOC\r\n\t\r\n\r\nMaria\tB-PER\r\nBerg\tI-PER\r\nleft\tO",
    "numbered.iob2": "# sent_id = 1\n1\t#\tO\t-\n2\t1\tO\t-\n3\tOslo\tB-LOC\t-\n\n"
    "# text = Maria Berg left\n1\tMaria\tB-PER\t-\n2\tBerg\tI-PER\t-\n3\tleft\tO\t-\n",
    "rows.jsonl": "\n".join(json.dumps({"tokens": words, "ner_tags": tags}) for words, tags in SENTENCES),
}


@pytest.mark.parametrize("name", TAGGED)
def test_each_form_of_tagged_sentences(read, name):
    assert sorted(read(name, TAGGED[name], task=Entities)) == SENTENCES


def test_questions_in_squads_form(read):
    asked = [
        {"question": "When?", "answers": [{"text": "six", "answer_start": 3}]},
        {"question": "Why?", "answers": []},
    ]
    document = {"version": "2", "data": [{"title": "Bread", "paragraphs": [{"context": "At six.", "qas": asked}]}]}
    rows = read("dev.json", json.dumps(document), task=QuestionAnswering)
    assert sorted(rows) == [(("When?", "At six."), ["six"]), (("Why?", "At six."), [])]


def test_boxes_in_cocos_form(read, tmp_path):
    for name in ("annotations", "val2017"):
        (tmp_path / name).mkdir()
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / "val2017" / name).touch()
    document = {
        "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
        "annotations": [{"image_id": 7, "category_id": 17, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 17, "name": "cat"}],
    }
    rows = read("annotations/instances_val2017.json", json.dumps(document), role="image", task=Detection)
    cat = {"category": "cat", "bbox": [1, 2, 3, 4], "iscrowd": 0}
    assert {path.name: objects for path, objects in rows} == {"a.jpg": [cat], "b.jpg": []}


@pytest.mark.parametrize(
    "cells",
    [
        {"passages": ["yes", "no"], "labels": [1, 0]},
        {"positive": ["yes"], "negative": ["no"]},
        {"passages": {"passage_text": ["yes", "no"], "is_selected": [1, 0]}},
        {"documents": [{"text": "yes", "relevance": 1, "score": 3}, {"text": "no", "relevance": 0, "score": 9}]},
    ],
)
def test_each_form_of_a_query_with_passages(read, cells):
    assert read("a.jsonl", json.dumps({"query": "q", **cells}), task=Reranking) == [(("q", ["yes", "no"]), [1, 0])]


def test_a_sampled_query_has_all_of_its_passages_wherever_they_lie(tmp_path):
    lines = (f"q{query},p{passage},{passage % 2}\n" for passage in range(5) for query in range(200))
    (tmp_path / "a.csv").write_text("query,passage,label\n" + "".join(lines))
    with closing(read_queries(str(tmp_path / "a.csv"), {}, 7, 0, tmp_path)) as sample:
        rows = [(row.item["passage"], row.item["label"]) for row in sample]
    assert rows == [(["p0", "p1", "p2", "p3", "p4"], list("01010"))] * 7


@pytest.mark.parametrize("is_function", [False, True])
def test_a_long_list_of_passages_in_python_keeps_each_query_whole(tmp_path, is_function):
    source = "[{'q': f'q{row // 20}', 'p': f'p{row % 20}', 'label': row % 2} for row in range(60_000)]"
    (tmp_path / "pairs.py").write_text(f"def rows():\n    return {source}\n")
    data = f"{tmp_path}/pairs.py:rows"
    columns = {"text": "q", "pair": "p"}
    with spooling({"column": columns, "max_inputs": 7}) as spooled:
        if not is_function:
            data = spooled({"data": runpy.run_path(str(tmp_path / "pairs.py"))["rows"]()})["data"]
        with closing(read_queries(data, columns, 7, 0, tmp_path)) as sample:
            assert [len(row.item["p"]) for row in sample] == [20] * 7


def test_a_mapping_of_columns_is_sampled_from_all_its_rows(tmp_path):
    columns = {"text": ["a"] * 1000, "label": [0] * 500 + [1] * 500}
    with spooling({"max_inputs": 20}) as spooled:
        data = spooled({"data": columns})["data"]
        with closing(read_sample(data, {}, 20, 0, tmp_path)) as sample:
            assert {row.item["label"] for row in sample} == {0, 1}


def test_the_classes_of_an_export_are_found_one_folder_above_it(tmp_path):
    for name, classes in (("a", ["bad", "good"]), ("b", ["good", "bad"])):
        (tmp_path / name / "onnx").mkdir(parents=True)
        (tmp_path / name / "config.json").write_text(json.dumps({"id2label": dict(enumerate(classes))}))
    first, second = (answering_digests(f"{tmp_path}/{name}/onnx/model.onnx") for name in "ab")
    assert first["classes"] != second["classes"]


REFUSED = {
    "row_like_header.csv": ("comment\ngood really\nbad\nreview\nmore\n", r"its columns \(comment\)"),
    "no_header.txt": ("good film\t1\nbad film\t0\n", "--column text=NAME"),
    "merged.tsv": ('text\tlabel\n"a\tb"\t1\n"open\t1\nshut"\t0\n', "line 3 cannot be read"),
    "sheet.xlsx": (b"PK\x03\x04\xff", "Save it as CSV"),
    "untagged.conll": ("Ada B-PER\nleft\n", "line 2 has 1 column"),
    "squad.json": ('{"data": [{"paragraphs": [{"qas": [{"question": "Why?"}]}]}]}', "not in SQuAD's form"),
    "short.csv": ("text,label\na,1\nb\n", "line 3 has 1 cell"),
    "long.csv": ("text,label\na, b,1\n", "line 2 has 3 cells"),
    "open.csv": ('text,label\n"a,1\nb,0\n', "line 2 cannot be read"),
    "twice.csv": ("text,label,label\na,1,0\n", "two columns named label"),
    "unknown.csv": ("foo,bar\na,1\n", "--column text=NAME"),
    "value_like_a_name.csv": ("utterance,intent\nhi,greeting\nwhy,question\nbye,leave\n", "utterance, intent"),
    "header.csv": ("text,label\n", "holds no inputs"),
    "latin.txt": ("fine\ntrès\n".encode("latin-1"), "not UTF-8 text, on line 2"),
    "cut.jsonl": ('{"text": "a"}\n{"text": "b\n', "line 2 is not JSON"),
    "deep.json": ("[" * 100_000, "nests too deeply"),
    "null.jsonl": ('{"text": null}\n', "its text is empty"),
    "cut.parquet": (b"PAR1", "no whole Parquet file"),
    "cut.npz": (b"PK", "no whole NumPy file"),
    "raises.py": ("def rows():\n    yield 1 / 0\n", "raised ZeroDivisionError"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_fault_is_named(read, name):
    with pytest.raises(UsageError, match=REFUSED[name][1]):
        read(name, REFUSED[name][0])


@pytest.mark.parametrize("label", ["2", "-1", "neutral", "0.5"])
def test_a_label_that_the_model_lacks(label):
    with pytest.raises(BadInput, match="the model has no label"):
        CLASSES.number(label)


def test_labels_are_either_names_or_places():
    stars = ClassNames(["1", "2", "3"])
    assert [stars.number(label) for label in (1, "3")] == [0, 2]
    assert ClassNames(["10", "20"]).number(1) == 1
    with pytest.raises(BadInput, match=r"no label '0'.*Use its names;"):
        stars.number(0)


def test_a_label_is_never_read_as_the_second_text_of_a_pair(tmp_path):
    split = splitter(Classification, tmp_path)
    assert split(("fine", "1")) == ("fine", "1")
    assert split(("fine", "very fine")) == (("fine", "very fine"), None)
    assert splitter(TextToText, tmp_path)(("fine", "très bien")) == ("fine", "très bien")
    with pytest.raises(UsageError, match="no label 'pos'"):
        split(("fine", "pos"))


def test_a_transcript_comes_before_a_class_for_a_model_that_writes(tmp_path):
    row = {"audio": b"", "label": 3, "transcription": "yes"}
    assert [splitter(task, tmp_path, "audio")(row)[1] for task in (Classification, Speech)] == [3, "yes"]


def test_an_array_of_objects_is_never_unpickled(read, tmp_path):
    numpy.savez(tmp_path / "a.npz", x=numpy.array([{}, {}], object))
    with pytest.raises(UsageError, match="holds Python objects"):
        read("a.npz")


def test_a_large_file_is_sampled_by_seed_from_end_to_end_in_bounded_memory(read, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"{n} {'word ' * 40}\n" for n in range(20_000)))
    tracemalloc.start()
    first = read("a.txt", most=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "a.txt").stat().st_size / 10
    assert first == read("a.txt", most=100) != read("a.txt", most=100, seed=1)
    assert 8000 < numpy.mean([int(text.split()[0]) for text, _ in first]) < 12_000


def test_a_folder_of_images_has_its_classes_as_subfolders(read, tmp_path):
    from PIL import Image

    for name, image in {"negative/a.PNG": Image.new("L", (4, 2)), "positive/b.jpg": Image.new("CMYK", (4, 2))}.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True)
        image.save(tmp_path / "set" / name)
    (tmp_path / "set/positive/._b.jpg").write_text("a Mac's notes")
    rows = numbered(read("set", role="image"))
    assert [(path.name, label) for path, label in rows] == [("a.PNG", 0), ("b.jpg", 1)]
    assert {numpy.asarray(read_image(path)).shape for path, _ in rows} == {(2, 4, 3)}


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_sound_is_mixed_and_resampled(tmp_path, name):
    import soundfile

    tone = numpy.sin(2 * numpy.pi * 440 * numpy.arange(44_100) / 44_100) / 2
    soundfile.write(tmp_path / name, numpy.stack([tone, tone], 1), 44_100)
    expected = numpy.sin(2 * numpy.pi * 440 * numpy.arange(16_000) / 16_000) / 2
    # The tone starts and stops at once, which a resampler's filter smooths.
    assert read_sound(tmp_path / name, 16_000)[50:-50] == pytest.approx(expected[50:-50], abs=1e-3)


def test_a_clip_without_samples_is_refused(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
    with pytest.raises(BadInput, match="holds no sound"):
        read_sound(tmp_path / "a.wav", 16_000)
