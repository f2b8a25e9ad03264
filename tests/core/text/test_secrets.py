"""No secret is stored, however it is nested or spelt, and nothing else is hidden."""

import base64
import gzip
import json
import re
import shlex
import time

import pytest
from command import QUICK

from infermeter.core.spec import registry
from infermeter.core.text.secrets import HIDDEN, redact, redact_text, secret_values

SECRET = "MADEUP123456"
NAMES = [
    *("password", "db_passwd", "PGPASSWORD", "DB_PASS", "passphrase", "clientSecret", "AWS_SECRET_ACCESS_KEY"),
    *("accessToken", "accesstoken", "HF_TOKEN", "HF_TOKEN_PROD", "hf_token_prod", "token", "GITHUB_PAT", "githubPat"),
    *("api_key", "apiKey", "APIKey", "X-Api-Key", "API_KEY_2", "OPENAI_KEY", "key", "auth", "Authorization"),
    *("credentials", "Cookie", "SENTRY_DSN", "hub.token", "AWS_ACCESS_KEY_ID", "MYSQL_PWD", "api_keys"),
    *("secretkey", "masterkey", "pswd", "passwort", "X-Amz-Signature", "hmac", "tokens", "target_key"),
]


@pytest.mark.parametrize("name", NAMES)
def test_a_secret_name_hides_its_value_at_any_depth_and_in_any_spelling(name):
    assert redact({"a": [{"b": {name: SECRET, "n": 3}}]}) == {"a": [{"b": {name: HIDDEN, "n": 3}}]}
    assert secret_values({"a": [{"b": {name: SECRET}}]}) == [SECRET]
    inner = {name: SECRET, "n": 3}
    for text in (
        f"set={name}={SECRET} n=3",
        f"run --{name} {SECRET} --n 3",
        f"cfg={json.dumps(inner)}",
        json.dumps(json.dumps(inner)),
        f"ValueError: bad {inner!r}",
        f"connect({name}='{SECRET}', n=3)",
        f"https://example.org/a?{name}={SECRET}&n=3",
    ):
        assert redact_text(text) == text.replace(SECRET, HIDDEN)


@pytest.mark.parametrize(
    "value",
    [
        f"Authorization: Bearer {SECRET}",
        f"Accept: text/plain\nauthorization: Basic {SECRET}",
        f"X-Api-Key: {SECRET}",
        f"Cookie: a=1; session={SECRET}",
        f"Bearer {SECRET}",
        f"https://example.org/m.onnx?sv=2024&sig={SECRET}",
        f"https://example.org/m.onnx?X-Amz-Signature={SECRET}&x=1",
        f"postgres://me:{SECRET}@example.org/db",
        f"Server=example.org;AccountKey={SECRET}",
        f"password: {SECRET}",
        f"hf_{SECRET}{SECRET}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
        f"https://me:a/b{SECRET}@example.org/m",
        f"me:{SECRET}@tcp(example.org:3306)/db",
        f"curl -s -u me:{SECRET} https://example.org",
        f"mysql -u me -p{SECRET}",
        f"password   =   {SECRET}",
        f"token:\t{SECRET}",
        f"headers['X-Api-Key'] = {SECRET}",
        f"<password>{SECRET}</password>",
        f"https://discord.com/api/webhooks/1/{SECRET}",
        [{"Key": "password", "Value": SECRET}],
        {"token": {"value": SECRET}},
        {"tokens": {"hub": SECRET}},
        [["Authorization", SECRET]],
        ["--api-key", SECRET, "--fast"],
        {"name": "API_KEY", "value": SECRET},
        {"auth": ["me", SECRET]},
        {"credentials": {"first": SECRET}},
        {f"https://me:{SECRET}@example.org": 1},
    ],
    ids=str,
)
def test_a_secret_inside_an_ordinary_value_is_hidden(value):
    assert SECRET not in json.dumps(redact({"setting": value}))
    assert SECRET not in redact_text(f"setting={json.dumps(value)}", secret_values({"setting": value}))


def test_numbers_and_short_values_are_hidden_under_a_plain_name():
    assert redact({"password": 1234, "secret": "ab", "token": 9876543210}) == dict.fromkeys(
        ("password", "secret", "token"), HIDDEN
    )
    assert redact_text('{"password":987654,"n":3}') == '{"password":<redacted>,"n":3}'
    assert redact_text("987654 is not 19876543", secret_values({"password": 987654})) == "<redacted> is not 19876543"


def test_a_known_secret_is_hidden_where_a_program_prints_it_escaped_or_in_part():
    odd = 'a "b" é/c\\d'
    known = secret_values({"password": odd, "HEADERS": f"Authorization: Bearer {SECRET}", "URL": "ssh://ubuntu@host"})
    for spelt in (odd, json.dumps(odd)[1:-1], repr(odd)[1:-1], "a%20%22b%22%20%C3%A9%2Fc%5Cd", SECRET):
        assert redact_text(f"{spelt} was refused on ubuntu", known) == f"{HIDDEN} was refused on ubuntu"


def test_nothing_else_is_hidden():
    ordinary = {
        **dict.fromkeys(registry.options(), "Example-value-123"),
        "packages": {"google-auth": "2.40.3", "secretstorage": "3.3.3", "secret": "1", "id-token": "0.1.0rc1"},
        "google-auth": "2.40.3",
        "max_new_tokens": 1000000,
        "pad_token_id": 128001,
        "eos_token": "<|endoftext|>",
        "pad_token": "padding",
        "token": 50256,
        "use_auth_token": True,
        "num_key_value_heads": 8,
        "token_type_ids": "int64[1,128]",
        "time_to_first_token_ms": "123.456789",
        "key": "input_ids",
        "sort_key": "latency",
        "graph_pass": "fuse_attention",
        "key_from": "OPENAI_API_KEY",
        "password_file": "/run/secrets/db",
        "TOKENIZERS_PARALLELISM": "disabled",
        "PWD": "/home/me/work",
        "author": "somebody",
        "split_key": "validation",
        "task_token": "transcribe",
        "second_pass": "rescore",
        "signature": "serving_default",
        "image": "docker://nginx@sha256:abcdef",
        "contact": "http://example.org:80?to=me@example.org",
        "source": "http://example.org:80/model@main",
        "command": "docker run -u 1000:1000 -p8080 image",
        "bypass": "everything",
        "columns": ["token", "position"],
        "revision": "5c38ec7c405ec4b44b94cc5a9bb96e735b38267a",
        "url": "http://127.0.0.1:8000/v1?api-version=2024-02-01",
        "message": "Missing key: encoder.weight, in hf_hub_download_with_retries of sk-learn-baseline-model",
    }
    assert redact(ordinary) == ordinary
    assert secret_values(ordinary) == []
    for text in (f"{name}={value}" for name, value in ordinary.items() if name != "packages"):
        assert redact_text(text) == text


@pytest.mark.parametrize(
    "piece",
    ["a", "key=", "password=[", "://", 'token="\\', "\\", "Bearer ", "sk-", "eyJ-", "key=a", "curl ", ":", "a "],
)
def test_a_long_text_takes_little_time(piece):
    start = time.process_time()
    redact_text(piece * (100_000 // len(piece)))
    assert time.process_time() - start < 2


def test_no_secret_reaches_the_record_or_the_page(cli, folder):
    (folder / "echo.py").write_text(
        "import os, sys\n"
        "def model(**given):\n"
        "    if given.get('fail'):\n"
        "        print(os.environ['HEADERS'].split()[-1], given['cfg']['password'], file=sys.stderr)\n"
        "        raise ValueError(' '.join(map(str, [*given.values(), os.environ['GITHUB_PAT']])))\n"
        "    return lambda: 1\n"
    )
    words = [
        *("--set", 'cfg={"password":"MADEUP one"}', "--set", "password=918273645", "--set", "accessToken=MADEUP2"),
        *("--env", "GITHUB_PAT=MADEUP3", "--env", "HEADERS=Authorization: Bearer MADEUP4"),
        *("--set", "source=https://example.org/m?sig=MADEUP5", "--vs", 'set=cfg={"password":"an MADEUP6"}'),
        *("--vs", "set=secret=MADEUP7", "--vs", "set=note=MADEUP3", "--vs", "set=fail=true"),
    ]
    done = cli(f"run echo.py:model {shlex.join(words)} {QUICK} -o page.html", status=3)
    page, (kept,) = (folder / "page.html").read_text(), folder.glob(".infermeter/*.jsonl")
    packed = [base64.b64decode(each) for each in re.findall(r'base64,([^"]*)', page)]
    downloads = [(gzip.decompress(each) if each[:2] == b"\x1f\x8b" else each).decode() for each in packed]
    assert len(downloads) == 2 and "ValueError" in kept.read_text()
    for text in (page, kept.read_text(), *downloads, done.stdout, done.stderr):
        assert re.findall(r".{0,60}(?:MADEUP|918273645)", text) == []
