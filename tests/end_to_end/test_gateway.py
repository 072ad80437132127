"""Nobody without the cluster's key gets in, and nobody who tries disturbs the job."""

import os
import random
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import (
    BAD_INPUT,
    CTL,
    DONE,
    FAILED,
    NODE,
    PATIENCE_SECONDS,
    Process,
    Troupe,
)
from tests.end_to_end.same_bits import Ordeal


def call(address: str) -> socket.socket:
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


def answer_to(connection: socket.socket, words: bytes) -> bytes:
    """All that comes back until the other end closes."""
    answer = b""
    with connection, suppress(ConnectionError, ssl.SSLError):
        connection.sendall(words)
        while more := connection.recv(1 << 16):
            answer += more
    return answer


def tls_with(certificate: Path | None = None, key: Path | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, key)
    return context


def certified(troupe: Troupe, key: Path) -> ssl.SSLContext:
    certificate = key.with_suffix(".crt")
    request = ["req", "-new", "-x509", "-subj", "/CN=troupe", "-key", key, "-out", certificate]
    troupe.start("openssl", *request).expect(0)
    return tls_with(certificate, key)


def resident_mib(pid: int) -> float:
    return (
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    )


def start_agent(troupe: Troupe, key: Path) -> tuple[Process, str]:
    agent = troupe.start(NODE, "--role", "agent", "--listen", "127.0.0.1:0", "--key", key)
    return agent, agent.wait_for(lambda: re.search(r"agent at (\S+),", agent.stdout), "that")[1]


def test_strangers_are_refused_while_a_job_runs_on(troupe: Troupe) -> None:
    ordeal = Ordeal(troupe, {"cluster.workers": 2}).start()
    address, own_key = ordeal.run.cluster()["scheduler"], ordeal.run.folder / "cluster.key"
    assert own_key.stat().st_mode & 0o777 == 0o600
    scheduler = ordeal.run.members("scheduler")[0]["pid"]
    memory = resident_mib(scheduler)

    with ExitStack() as stack:
        silent = [stack.enter_context(call(address)) for _ in range(300)]
        assert "it has another key" in troupe.worker(address).expect(BAD_INPUT).stderr
        keyless = troupe.start(NODE, "--role", "worker", "--scheduler", address)
        assert "--key is missing" in keyless.expect(BAD_INPUT).stderr
        assert "another key" in troupe.command("stop", "--key", troupe.key).expect(BAD_INPUT).stderr

        # The last two announce a message of 4 GiB to CAF, and one of 16 MiB to TLS.
        for garbage in (
            b"GET / HTTP/1.1\r\n\r\n",
            random.Random(0).randbytes(4096),
            b"\x01\0\0\0\xff\xff\xff\xff" + bytes(24),
            b"\x16\x03\x01\x00\x04\x01\xff\xff\xff",
        ):
            assert len(answer_to(call(address), garbage)) < 16, "at most an alert"
        version = troupe.start(NODE, "--version").expect(DONE).stdout.split()[-1]
        greeting = f"{version} nobody".encode().ljust(256, b"\0")
        for context in (tls_with(), certified(troupe, troupe.key)):
            assert answer_to(context.wrap_socket(call(address)), greeting) == b""
        insider = certified(troupe, own_key)
        assert b"it is no nobody" in answer_to(insider.wrap_socket(call(address)), greeting)
        older = b"0.0.1 scheduler".ljust(256, b"\0")
        assert b"and this is 0.0.1" in answer_to(insider.wrap_socket(call(address)), older)

        newcomer = troupe.worker(address, key=own_key)
        assert newcomer.pid in ordeal.await_workers(3)
        assert resident_mib(scheduler) < memory + 20
        assert all(answer_to(connection, b"") == b"" for connection in silent)

    assert "does not have this cluster's key" in ordeal.process.stderr
    assert ordeal.run.events("member_lost") == []
    ordeal.stop_and_check_bits()


def test_nothing_listens_beyond_loopback_unless_asked(troupe: Troupe) -> None:
    changes = {"cluster.workers": 2, "cluster.transport": "gloo", "cluster.samplers": 1}
    process, _ = mlp_case(troupe).start(ENDLESS | changes)
    table = subprocess.check_output(["ss", "-Hltnup"], text=True, timeout=60).splitlines()
    own = [row for row in table if any(f"pid={pid}," in row for pid in process.family())]
    assert len(own) >= 4
    assert all(row.split()[4].startswith("127.0.0.1:") for row in own), own


def test_an_agent_with_another_key_or_none_at_all(troupe: Troupe, vacant_address: str) -> None:
    case, other = mlp_case(troupe), troupe.folder / "other.key"
    troupe.start(CTL, "keygen", other).expect(DONE)
    agent, address = start_agent(troupe, other)
    job = case.job({"cluster.hosts": [address]})
    assert "needs --key" in troupe.launch(job).expect(BAD_INPUT).stderr
    refusal = troupe.launch(job, "--key", troupe.key).expect(BAD_INPUT).stderr
    assert f"the agent at {address} refused us: it has another key" in refusal
    assert agent.family() == [agent.pid]

    # The agent's address is a name this time, and the absent one is the only one to be named.
    hosts = [address.replace("127.0.0.1", "localhost"), vacant_address]
    lonely = case.job({"cluster.hosts": hosts, "cluster.timeout": 6})
    message = troupe.launch(lonely, "--key", other).expect(FAILED).stderr
    assert message.endswith(f"(cluster.timeout) of waiting for an agent at {vacant_address}\n")


def test_keygen_replaces_nothing_and_only_a_key_is_a_key(troupe: Troupe) -> None:
    key = troupe.key.read_bytes()
    assert troupe.key.stat().st_mode & 0o777 == 0o600
    assert "exists already" in troupe.start(CTL, "keygen", troupe.key).expect(BAD_INPUT).stderr
    assert troupe.key.read_bytes() == key

    copy = troupe.folder / "copy.key"
    copy.write_bytes(b"\xef\xbb\xbf" + key.replace(b"\n", b"\r\n"))
    assert (
        "scheduler at" in troupe.launch(mlp_case(troupe).job(), "--key", copy).expect(DONE).stdout
    )
    copy.write_bytes(key[:-40])
    assert (
        "is not a cluster's key" in troupe.worker("127.0.0.1:1", key=copy).expect(BAD_INPUT).stderr
    )


@pytest.mark.parametrize("change", ["other", "missing"])
def test_a_worker_whose_data_differs_is_refused(troupe: Troupe, change: str) -> None:
    case = mlp_case(troupe)
    job = case.job()
    scheduler, address = troupe.scheduler(job)
    original = job["data.train"].read_bytes()
    job["data.train"].unlink()
    if change == "other":
        troupe.save("train", case.train | {"target": case.train["target"].flip(0)})
    cause = "its data differs from the scheduler's" if change == "other" else "cannot be read"
    assert cause in troupe.worker(address).expect(BAD_INPUT).stderr

    (troupe.folder / "elsewhere").write_bytes(original)
    troupe.worker(address, "--job", "run.toml", "--set", "data.train=elsewhere").expect(DONE)
    assert cause in scheduler.expect(DONE).stderr
