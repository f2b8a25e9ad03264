import hashlib
import importlib.util
import json
import socket
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from huggingface_hub import constants  # noqa: E402
from tiny_models import save  # noqa: E402

from infermeter.core.planning.sides import assign_parts  # noqa: E402
from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import UsageError  # noqa: E402
from infermeter.sources import hub  # noqa: E402
from infermeter.sources.hub import files  # noqa: E402

COMMIT = "c" * 40


def refusal(model, random_weights=True, **options):
    case = Case(str(model), random_weights=random_weights, **options)
    hub.preload(case)
    with pytest.raises(UsageError) as caught:
        assign_parts([[case]], (), ())
        hub.check(case)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def edit_config(folder, **changes):
    path = Path(folder, "config.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    return folder


@pytest.mark.parametrize(
    ("name", "options", "told"),
    [
        ("bert", {"task": "text-clasification"}, "Did you mean text-classification?"),
        ("vit", {"task": "fill-mask"}, "one of: feature-extraction, image-classification."),
        ("bert", {"seq": 129}, "Give 128 or less"),
        ("roberta", {"seq": 129}, "Give 128 or less"),
        ("gpt2", {"seq": 129}, "Give 128 or less"),
        ("whisper", {"decoder_seq": 33}, "Give 32 or less"),
        ("whisper", {"audio_seconds": 2.0}, "only clips of 1 s"),
        ("wav2vec2", {"audio_seconds": 0.001}, "refuses --audio-seconds 0.001"),
        ("vit", {"image_size": 48}, "Leave it out to get 32"),
        ("vit", {"seq": 8}, "--seq does not apply"),
        ("bert", {"choices": 3}, "--choices does not apply"),
        ("bert", {"decoder_seq": 3}, "sized by --batch, --seq."),
        ("bert", {"params": {"a": 1}}, "--set does not apply"),
        ("bert", {"dim": {"a": 1}}, "--dim does not apply"),
        ("bert", {"revision": "main"}, "is a folder"),
        ("bert", {"random_weights": False}, "Add --random-weights"),
    ],
)
def test_a_wrong_option_is_told_in_a_line(name, options, told, tmp_path):
    assert told in refusal(save(name, tmp_path), **options)


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"model_type": "bertt"}, "Did you mean bert?"),
        ({"model_type": None}, "has no model_type"),
        ({"num_attention_heads": 5}, "cannot build"),
        ({"architectures": ["BertForNextSentencePrediction"]}, "fits no known task"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, "Leave --random-weights out"),
    ],
)
def test_a_wrong_config_is_told_in_a_line(changes, told, tmp_path):
    assert told in refusal(edit_config(save("bert", tmp_path), **changes))


def test_a_wrong_folder_gets_a_suggestion(tmp_path):
    folder = save("bert", tmp_path / "encoder")
    assert f"Did you mean {folder}?" in refusal(tmp_path / "encodr")
    assert f"Did you mean {folder}?" in refusal(tmp_path)
    Path(folder, "config.json").write_text("{")
    assert "Cannot read" in refusal(folder)


@pytest.mark.skipif(importlib.util.find_spec("timm") is not None, reason="timm is installed")
def test_a_missing_package_is_named(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "timm_wrapper", "architecture": "resnet18"}))
    assert refusal(tmp_path).endswith("pip install timm")


def test_remote_code_runs_only_with_the_flag(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    marker = tmp_path / "ran"
    folder = edit_config(
        save("bert", tmp_path / "own"),
        model_type="own",
        architectures=["OwnModel"],
        auto_map={"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"},
    )
    Path(folder, "own.py").write_text(
        "import transformers\n"
        f"open({str(marker)!r}, 'w').close()\n"
        "class OwnConfig(transformers.BertConfig):\n    model_type = 'own'\n"
        "class OwnModel(transformers.BertModel):\n    config_class = OwnConfig\n"
    )
    assert "--trust-remote-code" in refusal(folder)
    assert not marker.exists()
    case = Case(folder, random_weights=True, trust_remote_code=True, seq=4)
    made = hub.build(case, hub.load(case))
    assert type(made.function).__name__ == "OwnModel"
    assert made.function(**made.kwargs)[0].shape == (1, 4, 32)


@pytest.fixture
def point_at(tmp_path, monkeypatch):
    """Sends the Hub client to a port of this test, with an empty cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)

    def point(port):
        address = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )

    return point


@pytest.fixture
def fake_hub(tmp_path, point_at):
    folder = Path(save("bert", tmp_path / "served", weights=True))
    (folder / "pytorch_model.bin").write_bytes(b"a second copy")
    #: `refusals` are the statuses of the next answers for the weights, and `pause` the seconds that they take.
    served = SimpleNamespace(folder=folder, requests=(requests := []), refusals=[], pause=0.0)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, owner, _, _, revision, name = self.path.split("/")
            requests.append((self.command, name))
            status, code = 200, None
            if owner != "acme":
                status, code = (403, "GatedRepo") if owner == "gated" else (401, "RepoNotFound")
            elif revision not in ("main", COMMIT):
                status, code = 404, "RevisionNotFound"
            elif not (folder / name).exists():
                status, code = 404, "EntryNotFound"
            elif name == "model.safetensors" and served.refusals:
                status, code = served.refusals.pop(), "Busy"
            body = b"" if code else (folder / name).read_bytes()
            self.send_response(status)
            self.send_header("X-Error-Code" if code else "ETag", code or hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("Retry-After", "0")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            time.sleep(served.pause * self.path.endswith(".safetensors"))
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        point_at(server.server_port)
        yield served
        server.shutdown()
        thread.join()


def test_only_what_is_needed_is_downloaded_and_only_once(fake_hub):
    def downloads():
        return [name for method, name in fake_hub.requests if method == "GET"]

    case = Case("acme/encoder")
    hub.check(case)
    hub.load(replace(case, random_weights=True))
    assert downloads() == ["config.json"]
    hub.load(case)
    assert downloads() == ["config.json", "model.safetensors"]
    fake_hub.requests.clear()
    other = replace(case, task="feature-extraction")
    hub.check(other)
    assert hub.load(other).seconds > 0
    assert fake_hub.requests == []


def test_a_busy_hub_is_asked_again_but_not_for_ever(fake_hub):
    fake_hub.refusals += [429, 503, 429]
    assert hub.load(Case("acme/busy")).seconds > 0 and not fake_hub.refusals
    fake_hub.refusals += [429] * 100
    assert "limits our requests" in refusal("acme/other", random_weights=False)


def test_weights_that_the_disk_has_no_room_for_are_not_begun(fake_hub, monkeypatch):
    monkeypatch.setattr(files.shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(UsageError, match=r"100 B free\. Set HF_HUB_CACHE"):
        hub.download(Case("acme/large"), print)
    assert ("GET", "model.safetensors") not in fake_hub.requests


@pytest.mark.slow
def test_a_download_shows_progress_and_is_outside_the_timeout(fake_hub, cli, monkeypatch):
    fake_hub.pause = 25
    variables = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    for name, value in {**variables, "HF_HUB_DOWNLOAD_TIMEOUT": "60", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}.items():
        monkeypatch.setenv(name, value)
    words = "run acme/encoder --timeout 20s --iterations 1 --warmup 0"
    assert cli(words).stderr.count("Downloading acme/encoder: ") >= 2
    assert "Downloading" not in cli(words).stderr


def test_xet_is_used_only_where_no_fork_follows(fake_hub, monkeypatch):
    seen, fetch = {}, files.huggingface_hub.hf_hub_download

    def watched(model, name, **options):
        seen[model, name] = not constants.HF_HUB_DISABLE_XET
        return fetch(model, name, **options)

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(files.huggingface_hub, "hf_hub_download", watched)
    hub.download(Case("acme/ahead"), print)
    hub.load(Case("acme/late"))
    assert [key for key, xet in seen.items() if xet] == [("acme/ahead", "model.safetensors")]


def test_what_the_hub_refuses_is_told_in_a_line(fake_hub):
    files.locate("acme/my-encoder", None)
    assert "Did you mean acme/my-encoder?" in refusal("acne/my-encodr")
    assert "Did you mean google-t5/t5-small?" in refusal("google/t5-smal")
    assert "is gated" in refusal("gated/model")
    assert "no revision v9" in refusal("acme/model", revision="v9")
    for name in ("model.safetensors", "pytorch_model.bin"):
        (fake_hub.folder / name).unlink()
    assert "Add --random-weights" in refusal("acme/bare", random_weights=False)
    (fake_hub.folder / "config.json").unlink()
    assert "has no config.json" in refusal("acme/empty")


def test_no_network_is_told(point_at):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(deaf.getsockname()[1])
        assert "not in the cache, and the Hub cannot be reached" in refusal("acme/far")


@pytest.mark.parametrize(
    ("model", "task", "limit"),
    [("FacebookAI/roberta-base", "fill-mask", 512), ("google-t5/t5-small", "text2text-generation", None)],
)
def test_real_configs(model, task, limit):
    try:
        files.locate(model, None)
    except UsageError as error:
        pytest.skip(str(error))
    case = Case(model, random_weights=True, seq=limit or 4096)
    hub.check(case)
    assert hub.architecture_of(case).task == task
    if limit:
        assert f"Give {limit} or less" in refusal(model, seq=limit + 1)
