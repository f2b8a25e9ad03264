import pytest

from infermeter import UsageError
from infermeter.sources.prompt_file import read_prompts

FILES = {
    "a.txt": "caf\u00e9, please\n\n[a] second\n",
    "a.json": '[\n"caf\u00e9, please",\n{"prompt": "[a] second"}]',
    "a.jsonl": '{"prompt": "caf\u00e9, please"}\n{"text": "[a] second"}',
    "a": '{"prompt": "caf\u00e9, please"}\n{"text": "[a] second"}\n',
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_layout_as_any_editor_saves_it(tmp_path, name, encoding, newline):
    (tmp_path / name).write_bytes(FILES[name].replace("\n", newline).encode(encoding))
    assert read_prompts(str(tmp_path / name), None) == ["caf\u00e9, please", "[a] second"]


def test_a_length_picks_its_text(tmp_path):
    (tmp_path / "p.json").write_text('{"16": "short", "64": "long"}')
    assert read_prompts(str(tmp_path / "p.json"), 64) == ["long"]
    with pytest.raises(UsageError, match="one of 16, 64"):
        read_prompts(str(tmp_path / "p.json"), 32)


@pytest.mark.parametrize(
    ("name", "data", "told"),
    [
        ("p.txt", b" \n", "holds no prompt"),
        ("p.txt", b"caf\xe9", "not UTF-8"),
        ("p.json", b'["a", ', "no JSON list"),
        ("p.json", b'["a", 3]', "entry 2"),
        ("p.jsonl", b'{"prompt": "a"}\n{"pro', "line 2"),
    ],
)
def test_bad_files(tmp_path, name, data, told):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UsageError, match=told):
        read_prompts(str(tmp_path / name), None)
