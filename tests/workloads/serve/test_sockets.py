"""The sockets of a server that we start. A wildcard address is bound only in a network namespace without a network."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import scripted_server

from infermeter.errors import Unsupported
from infermeter.workloads.serve.worker import sockets

#: Brings up the namespace's loopback interface, and runs the command line there.
IN_NAMESPACE = """
import fcntl, os, socket, struct, sys
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
os.execv(sys.executable, [sys.executable, "-m", "infermeter", *sys.argv[1:]])
"""
#: The scripted server on loopback, with the further sockets that its first argument names.
SERVER = f"""
import os, socket, sys, time
sys.path.insert(0, {str(Path(scripted_server.__file__).parent)!r})
import scripted_server

def in_a_daemon(address):
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            listener = socket.create_server(address)
            os.write(writer, b"!")
            time.sleep(600)
        os._exit(0)
    os.read(reader, 1)

def answer_and_listen(*arguments):
    if arguments[1].startswith("POST") and not held:
        held.append(socket.create_server(("0.0.0.0", 7004)))
    return answer(*arguments)

mode, held, answer = sys.argv[1], [], scripted_server.answer
if mode == "udp":
    held.append(socket.socket(type=socket.SOCK_DGRAM))
    held[0].bind(("0.0.0.0", 7002))
elif mode == "daemon":
    in_a_daemon(("0.0.0.0", 7001))
elif mode == "late":
    scripted_server.answer = answer_and_listen
else:
    in_a_daemon(("127.0.0.1", 7003))
scripted_server.serve(scripted_server.Script(first=0.001), int(sys.argv[2]))
"""


def generate_in_namespace(mode):
    """Return the result of measuring `SERVER` in a new network namespace, whose only interface is loopback."""
    unshare = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("no network namespace can be made here")
    Path("server.py").write_text(SERVER)
    words = ["generate", "m", "--serve", f"{sys.executable} server.py {mode} {{port}}", "--format", "json"]
    words += ["--new-tokens", "2", "--iterations", "1", "--warmup", "0"]
    done = subprocess.run([*unshare, sys.executable, "-c", IN_NAMESPACE, *words], capture_output=True, check=False)
    (result,) = json.loads(done.stdout)["results"]
    return result


@pytest.mark.parametrize(
    ("mode", "name"), [("daemon", "TCP 0.0.0.0:7001"), ("udp", "UDP 0.0.0.0:7002"), ("late", "TCP 0.0.0.0:7004")]
)
def test_a_server_with_any_exposed_socket_is_stopped(cli, mode, name):
    result = generate_in_namespace(mode)
    assert result["error"]["kind"] == "unsupported"
    assert re.search(rf"listened on {name} \(python[\d.]*\), where", result["error"]["message"])
    assert not cli.leftovers()


def test_further_sockets_on_loopback_are_allowed(cli):
    assert generate_in_namespace("loopback")["status"] == "ok"


def write_table(path, *rows):
    """Write a table as Linux does on a little-endian machine. Each row is an address, a state and an inode."""
    lines = [f" 0: {address} 00000000:0000 {state} 0:0 00:0 0 0 0 {inode} 1" for address, state, inode in rows]
    path.write_text("\n".join(["sl local_address rem_address st", *lines]))


@pytest.fixture
def guard(tmp_path, monkeypatch):
    """The guard of a server on port 8080, whose process holds the sockets with the inodes 1 and 2."""
    monkeypatch.setattr(sockets, "_TABLES", tmp_path)
    monkeypatch.setattr(sockets, "_socket_owners", lambda: {1: "server", 2: "engine"})
    return sockets.ExposureGuard(8080)


@pytest.mark.parametrize(
    ("table", "address", "name"),
    [
        ("tcp", "00000000", "TCP 0.0.0.0:9000"),
        ("tcp", "010200C0", "TCP 192.0.2.1:9000"),
        ("tcp6", "0" * 32, "TCP [::]:9000"),
    ],
)
def test_only_exposed_listeners_of_the_server_are_named(tmp_path, guard, table, address, name):
    harmless = [
        ("0100007F:2328", "0A", 1),  # 127.0.0.1
        ("0" * 24 + "01000000:2328", "0A", 1),  # ::1
        ("0" * 16 + "FFFF00000100007F:2328", "0A", 1),  # ::ffff:127.0.0.1
        (f"{address}:2329", "01", 1),  # a connection
        (f"{address}:0016", "0A", 3),  # another program's
    ]
    write_table(tmp_path / table, *harmless)
    guard.check()
    write_table(tmp_path / table, *harmless, (f"{address}:2328", "0A", 2), ("00000000:0050", "0A", 1))
    with pytest.raises(Unsupported) as refusal:
        guard.check()
    named = str(refusal.value).removeprefix("The server listened on ").partition(", where")[0]
    assert set(named.split(", ")) == {f"{name} (engine)", "TCP 0.0.0.0:80 (server)"}


def test_the_servers_own_port_is_checked_whoever_holds_it(tmp_path, guard):
    write_table(tmp_path / "tcp", ("00000000:1F90", "0A", 3))
    with pytest.raises(Unsupported, match=r"TCP 0\.0\.0\.0:8080, where other machines"):
        guard.check()
