from pathlib import Path

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx_graphs import FLOAT, INT64, TABLE, WEIGHT, encoder, linear, program_of, save, unary  # noqa: E402

from infermeter.core.planning.sides import assign_parts  # noqa: E402
from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import UsageError  # noqa: E402
from infermeter.sources.onnx import file as onnx_file  # noqa: E402
from infermeter.sources.onnx import graph as onnx_graph  # noqa: E402


def refusal(model, **options):
    with pytest.raises(UsageError) as caught:
        assign_parts([[Case(str(model), **options)]], (), ())
        onnx_file.check(Case(str(model), **options))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_text_inputs_are_valid(tmp_path):
    program = program_of(Case(encoder(tmp_path), batch=3, seq=200))
    assert program.function == tmp_path / "encoder.onnx"
    assert program.facts == {"batch": 3, "seq": 200, "dtype": "float32"}
    assert {(value.shape, value.dtype.name) for value in program.kwargs.values()} == {((3, 200), "int64")}
    assert set(program.kwargs["input_ids"].flat) == set(range(len(TABLE)))
    assert (program.kwargs["attention_mask"] == 1).all()
    assert (program.kwargs["token_type_ids"] == 0).all()
    assert (program.kwargs["position_ids"] == np.arange(200)).all()


def test_the_seed_decides_the_inputs(tmp_path):
    first, again, other = (program_of(Case(linear(tmp_path), seed=s)).kwargs["x"] for s in (None, 0, 1))
    assert (first == again).all()
    assert (first != other).all()


def test_load_says_why_it_has_no_time(tmp_path):
    loaded = onnx_file.load(Case(linear(tmp_path)))
    assert loaded.seconds is None
    assert "compile" in loaded.reason


@pytest.mark.parametrize(
    ("declared", "options", "shape"),
    [
        (("batch", "sequence"), {}, (1, 128)),
        (("s77", "s31"), {"batch": 2, "seq": 5}, (2, 5)),
        ((None, -1), {"batch": 2, "seq": 5}, (2, 5)),
        ((None, None), {"dim": {"input_ids:0": 4}}, (4, 128)),
        (("batch_size", "sequence_length"), {"dim": {"batch_size": 7}}, (7, 128)),
        ((4, 9), {}, (4, 9)),
        ((4, 9), {"batch": 4, "seq": 9}, (4, 9)),
    ],
)
def test_sizes_and_facts_agree(tmp_path, declared, options, shape):
    program = program_of(Case(encoder(tmp_path, declared), **options))
    assert {value.shape for value in program.kwargs.values()} == {shape}
    assert (program.facts["batch"], program.facts["seq"]) == shape


@pytest.mark.parametrize(
    ("declared", "shape"),
    [(["N", 3, "height", "width"], (2, 3, 8, 8)), (["unk__1", None, None, 3], (2, 8, 8, 3))],
)
def test_images(tmp_path, declared, shape):
    program = program_of(Case(unary(tmp_path, declared), batch=2, image_size=8))
    assert program.kwargs["x"].shape == shape
    assert program.facts["image_size"] == 8


def test_a_decoder_with_a_past(tmp_path):
    inputs = {
        "decoder_input_ids": (INT64, ["batch_size", "decoder_sequence_length"]),
        "input_ids": (INT64, ["batch_size", "sequence_length"]),
        "attention_mask": (INT64, ["batch_size", "past_sequence_length + sequence_length"]),
        "past": (FLOAT, ["batch_size", 3, "past_sequence_length", 4]),
    }
    model = save(tmp_path / "m.onnx", [onnx.helper.make_node("Identity", ["past"], ["y"])], inputs, {"y": FLOAT})
    assert refusal(model).endswith("Give --dim past_sequence_length=N.")
    program = program_of(Case(model, seq=2, decoder_seq=3, dim={"past_sequence_length": 5}))
    assert [value.shape for value in program.kwargs.values()] == [(1, 3), (1, 2), (1, 7), (1, 3, 5, 4)]
    assert program.facts == {"batch": 1, "seq": 2, "decoder_seq": 3, "dtype": "float32"}


def test_an_axis_with_a_name_of_its_own_is_not_taken_for_the_batch(tmp_path):
    model = unary(tmp_path, ["points", 3])
    assert "--dim points=N" in refusal(model)
    assert "batch" not in program_of(Case(model, dim={"points": 50})).facts
    assert "sets no dimension" in refusal(model, batch=2, dim={"points": 50})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dim": {"batchsize": 2}}, "Did you mean batch_size?"),
        ({"dim": {"batch_size": "two"}}, "whole number"),
        ({"dim": {"batch_size": 2}, "batch": 3}, "contradicts --dim batch_size=2"),
        ({"seq": 8}, "fixes that size of input_ids at 16"),
        ({"image_size": 8}, "--image-size 8 sets no dimension"),
        ({"dtype": "float16"}, "holds float32"),
        ({"params": {"a": 1}}, "--set does not apply"),
        ({"task": "fill-mask"}, "--task does not apply"),
        ({"random_weights": True}, "--random-weights does not apply"),
    ],
)
def test_bad_options(tmp_path, options, words):
    assert words in refusal(encoder(tmp_path, ("batch_size", 16)), **options)


def test_inputs_that_cannot_be_made(tmp_path):
    assert "declares no shape" in refusal(unary(tmp_path, None))
    assert "not a tensor of numbers" in refusal(unary(tmp_path, [1], kind=onnx.TensorProto.STRING))


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    model = encoder(tmp_path)
    assert f"Did you mean {model}?" in refusal(tmp_path / "encodr.onnx")


def test_corrupt_files(tmp_path):
    model = Path(encoder(tmp_path))
    for content in (model.read_bytes()[:900], b"", b"hello"):
        model.write_bytes(content)
        assert "not an ONNX model" in refusal(model)
    model.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(model)


def test_external_data_is_hashed_counted_and_checked(tmp_path):
    model, data = Path(encoder(tmp_path, external=True)), tmp_path / "weights.bin"
    assert onnx_graph.weight_bytes(onnx_graph.read_graph(model)) == TABLE.nbytes + WEIGHT.nbytes
    before = onnx_graph.content_digest(model)
    data.write_bytes(data.read_bytes()[::-1])
    assert onnx_graph.content_digest(model) != before
    data.write_bytes(data.read_bytes()[:-1])
    assert "cut short" in refusal(model)
    data.unlink()
    assert "weights.bin, which is missing" in refusal(model)


@pytest.mark.parametrize(
    ("declared", "options", "batch"),
    [
        ([50, 1, 4], {}, None),
        ([50, 1, 4], {"batch": 1}, 1),
        ([50, 1, 4], {"batch": 50}, 50),
        ([1, 50, 4], {}, 1),
        ([None, 1, 4], {"dim": {"x:0": 50}}, None),
        ([50, "batch", 4], {"batch": 2}, 2),
    ],
)
def test_a_first_axis_that_may_be_time_is_not_taken_for_the_batch(tmp_path, declared, options, batch):
    assert program_of(Case(unary(tmp_path, declared), **options)).facts.get("batch") == batch


def test_a_quantised_file_is_headed_by_the_type_of_its_weights(cli, folder):
    quantization = pytest.importorskip("onnxruntime.quantization")
    quantization.quantize_dynamic(linear(folder), "int8.onnx")
    results = cli.json("run int8.onnx --vs model=linear.onnx --iterations 1 --warmup 0")["results"]
    assert [each["case"]["dtype"] for each in results] == ["int8", "float32"]


def as_the_hub_keeps_it(folder):
    for name in ("blobs", "snapshots/main"):
        (folder / name).mkdir(parents=True)
    encoder(folder, external=True)
    for name, blob in (("encoder.onnx", "aaaa"), ("weights.bin", "bbbb")):
        (folder / name).rename(folder / "blobs" / blob)
        (folder / "snapshots/main" / name).symlink_to(f"../../blobs/{blob}")
    return folder / "snapshots/main/encoder.onnx"


@pytest.mark.slow
def test_a_file_in_the_hubs_cache_is_quantised_and_runs_on_openvino(cli, folder):
    sides = "--vs quantize=dynamic-int8 --vs runtime=openvino"
    document = cli.json(f"run {as_the_hub_keeps_it(folder)} --seq 4 {sides} --iterations 1 --warmup 0")
    quantised, converted = (each for each in document["comparisons"] if each["metric"] == "latency")
    assert (quantised["outputs"], converted["outputs"]) == ("unchecked", "match")  # one input cannot clear int8
    assert 0 < quantised["output_check"]["relative_error"] < 0.05


def test_the_hubs_links_are_replaced_for_the_tools_that_refuse_them(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    loaded = onnx_file.load(Case(str(as_the_hub_keeps_it(tmp_path / "hub")), runtime="openvino"))
    assert len(onnx.load(loaded.model).graph.initializer[1].raw_data) == WEIGHT.nbytes


def test_a_link_to_some_other_file_is_not_followed(tmp_path):
    model = as_the_hub_keeps_it(tmp_path / "hub")
    (tmp_path / "hub/blobs/bbbb").rename(tmp_path / "private")
    model.with_name("weights.bin").unlink()
    model.with_name("weights.bin").symlink_to(tmp_path / "private")
    with pytest.raises(UsageError, match="outside its folder"):
        onnx_file.load(Case(str(model), runtime="openvino"))
