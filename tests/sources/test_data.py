"""Every form of `--data` gives the same texts and labels, or says what is wrong and where."""

import json
import tracemalloc
import wave
from contextlib import closing

import numpy
import pytest

from infermeter.data.encoding.fields import Classes, Fields
from infermeter.data.encoding.media import image_of, sound_of
from infermeter.errors import UsageError
from infermeter.sources.data import read_sample

ROWS = [('a "fine", film', 1), ("dull; très dull", 0)]
CLASSES = Classes(["NEGATIVE", "POSITIVE"])
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
FILES = {
    "plain.csv": 'text,label\n"a ""fine"", film",1\ndull; très dull,0\n',
    "excel.csv": '\ufeffReviews\r\n\r\nLabel;Sentence;\r\n1,0;"a ""fine"", film";\r\n;;\r\n0,0;"dull; très dull";\r\n',
    "numbers.tsv": 'text\tlabel\na "fine", film\t1.000e+00\ndull; très dull\t0.0\n',
    "bare.tsv": 'sentence\tlabel\na "fine", film\tpositive\ndull; très dull\tNegative\n',
    "table.txt": 'text\tlabel\na "fine", film\t1\ndull; très dull\t0\n',
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=1),
    "under_a_key.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({"text": [text for text, _ in ROWS], "label": [True, False]}),
    "pairs.json": json.dumps(ROWS),
    "rows.py": f"def rows():\n    yield from {ROWS}\n",
}


@pytest.fixture
def read(tmp_path):
    def rows(name, content=None, most=None, seed=0, role="text", **columns):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        name += ":rows" * name.endswith(".py")
        with closing(read_sample(str(tmp_path / name), columns, most, seed, tmp_path)) as sample:
            split = Fields(role, columns, sample.folder, CLASSES)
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


REFUSED = {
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
    with pytest.raises(UsageError, match="the model has no label"):
        CLASSES.number(label)


def test_labels_are_either_names_or_places():
    stars = Classes(["1", "2", "3"])
    assert [stars.number(label) for label in (1, "3")] == [0, 2]
    assert Classes(["10", "20"]).number(1) == 1
    with pytest.raises(UsageError, match=r"no label '0'.*Use its names;"):
        stars.number(0)


def test_a_label_is_never_read_as_the_second_text_of_a_pair(tmp_path):
    split = Fields("text", {}, tmp_path, CLASSES)
    assert split(("fine", "1")) == ("fine", "1")
    assert split(("fine", "very fine")) == (("fine", "very fine"), None)
    assert Fields("text", {}, tmp_path, writes=True)(("fine", "très bien")) == ("fine", "très bien")
    with pytest.raises(UsageError, match="no label 'pos'"):
        split(("fine", "pos"))


def test_a_transcript_comes_before_a_class_for_a_model_that_writes(tmp_path):
    row = {"audio": b"", "label": 3, "transcription": "yes"}
    assert [Fields("audio", {}, tmp_path, writes=each)(row)[1] for each in (False, True)] == [3, "yes"]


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
    assert {numpy.asarray(image_of(path)).shape for path, _ in rows} == {(2, 4, 3)}


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_sound_is_mixed_and_resampled(tmp_path, name):
    import soundfile

    tone = numpy.sin(2 * numpy.pi * 440 * numpy.arange(44_100) / 44_100) / 2
    soundfile.write(tmp_path / name, numpy.stack([tone, tone], 1), 44_100)
    expected = numpy.sin(2 * numpy.pi * 440 * numpy.arange(16_000) / 16_000) / 2
    assert sound_of(tmp_path / name, 16_000) == pytest.approx(expected, abs=1e-3)


def test_a_clip_without_samples_is_refused(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
    with pytest.raises(UsageError, match="holds no sound"):
        sound_of(tmp_path / "a.wav", 16_000)
