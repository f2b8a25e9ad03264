"""Which servers get an API key. Only servers on loopback are contacted."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from scripted_server import serving

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.workloads.interface import Job
from infermeter.workloads.serve.worker import keys, prepare, waves
from infermeter.workloads.serve.worker.client import Client

FEW = "--new-tokens 2 --iterations 1 --warmup 0"
KEY = "apple-crumble"


@pytest.fixture(autouse=True)
def default_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


@pytest.mark.parametrize(
    ("url", "base_url"),
    [
        ("http://127.0.0.1:8000/v1", ""),
        ("http://127.8.9.1/v1", ""),
        ("http://LOCALHOST:8000", ""),
        ("http://[::1]:8000/v1", ""),
        ("http://[::ffff:127.0.0.1]:8000/v1", ""),
        ("https://api.openai.com/v1", ""),
        ("https://eu.api.openai.com/v1", ""),
        ("https://llm.example/v1/chat/completions", "https://LLM.example/v1"),
        ("https://llm.example/v1", "http://llm.example/v1"),
        ("http://llm.example:8001/v1", "http://llm.example:8000/v1"),
    ],
)
def test_the_default_key_goes_to_loopback_to_openai_and_to_the_base_url(monkeypatch, url, base_url):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    assert keys.key_for(Case("m", url=url)) == KEY


@pytest.mark.parametrize(
    ("url", "base_url"),
    [
        ("https://llm.example/v1", ""),
        ("http://192.0.2.1:8000/v1", ""),
        ("http://0.0.0.0:8000/v1", ""),
        ("http://[::ffff:192.0.2.1]/v1", ""),
        ("http://127.0.0.1.example/v1", ""),
        ("http://localhost.example/v1", ""),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example/v1", ""),
        ("https://myapi.openai.com/v1", ""),
        ("https://llm.example/api.openai.com", ""),
        ("https://other.example/v1", "https://llm.example/v1"),
        ("https://sub.llm.example/v1", "https://llm.example/v1"),
        ("http://llm.example/v1", "https://llm.example/v1"),
        ("https://llm.example/v1", "http://[broken"),
    ],
)
def test_the_default_key_goes_nowhere_else_unless_it_is_named(monkeypatch, url, base_url):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    assert keys.key_for(Case("m", url=url)) is None
    assert keys.key_for(Case("m", url=url, key_from="OPENAI_API_KEY")) == KEY


def test_another_host_gets_no_key_and_its_refusal_says_why(folder, monkeypatch):
    with serving(key=KEY, key_log="keys") as url:
        port = int(url.rpartition(":")[2].removesuffix("/v1"))
        mock = waves.Target("127.0.0.1", port, None, 60.0)
        monkeypatch.setattr(waves, "Target", lambda *arguments: mock)
        case = Case("served-model", "serve", url="http://llm.example/v1")
        job = Job("url", case, 1, "", "", 60.0, loaded=None, live=False, announce=print)
        with pytest.raises(Exception, match=r"HTTP 401.*No key was sent.*--key-from OPENAI_API_KEY"):
            prepare(job, None, False).runner.call()
    assert set(Path("keys").read_text().splitlines()) == {""}


def test_a_malformed_key_is_refused_only_where_it_would_be_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "two\nlines")
    keys.check(Case("m", url="https://llm.example/v1"))
    with pytest.raises(UsageError, match="characters that a key cannot have"):
        keys.check(Case("m", url="http://127.0.0.1:8000/v1"))


def test_a_proxy_is_not_used(cli, monkeypatch):
    with serving(key_log="direct") as url, serving(key_log="proxied") as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        cli(f"generate --url {url} {FEW}")
    assert set(Path("direct").read_text().splitlines()) == {f"Bearer {KEY}"}
    assert not Path("proxied").exists()


def test_a_redirect_is_not_followed(cli):
    class Redirect(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(307)
            self.send_header("Location", f"{target}/completions")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with serving(key_log="redirected") as target, HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            (result,) = cli.json(f"generate m --url http://127.0.0.1:{server.server_port}/v1 {FEW}", 3)["results"]
        finally:
            server.shutdown()
    assert "Redirects are not followed" in result["error"]["message"]
    assert not Path("redirected").exists()


@pytest.mark.parametrize("secret", ["plum-" * 40, "fig-roll"])
def test_a_fault_holds_no_part_of_a_secret_that_the_server_quotes(secret):
    """The first is a long key, which reaches past the end of what is quoted. The second is in the address."""
    url = "http://127.0.0.1:8000/v1?api_key=fig-roll"
    job = SimpleNamespace(case=Case("m", "serve", url=url, new_tokens=2, prompt_tokens=2), timeout=10.0)
    fault = Client(job, url, "plum-" * 40, [])._storable_fault(f"HTTP 500: {'x' * 40} {secret} {'y' * 400}", b"")
    assert secret[:8] not in fault
    assert 200 < len(fault) < 220
