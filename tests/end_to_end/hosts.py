"""Hosts made of network namespaces on one bridge, which is in a namespace of its own too.

Each has its own addresses and, for each program, its own /dev/shm. They all have one host name.
"""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pytest

from bench.network.link import ip
from tests.end_to_end.harness import NODE, Process, Troupe

AGENT_PORT = 29401
# Mounts over each folder before "--", and then runs the rest.
WITH_OWN_FOLDERS = 'until [ "$1" = -- ]; do mount -t tmpfs own "$1"; shift; done; shift; exec "$@"'


@dataclass
class Host:
    troupe: Troupe
    namespace: str
    number: int

    @property
    def address(self) -> str:
        return f"10.77.0.{self.number + 1}"

    @property
    def ipv6(self) -> str:
        return f"fd77::{self.number + 1}"

    @property
    def second_address(self) -> str:
        """On its interface `fast`."""
        return f"10.78.0.{self.number + 1}"

    @property
    def agent(self) -> str:
        return f"{self.address}:{AGENT_PORT}"

    def start(self, *command: object, hiding: tuple[object, ...] = (), **options: Any) -> Process:
        inside = ["ip", "netns", "exec", self.namespace, "sh", "-ec", WITH_OWN_FOLDERS, "sh"]
        return self.troupe.start(*inside, "/dev/shm", *hiding, "--", *command, **options)

    def start_agent(self, listen: str = "") -> Process:
        """It cannot see the folder runs/, and leaves what is temporary in tmp/."""
        runs, temporary = self.troupe.folder / "runs", self.troupe.folder / "tmp"
        runs.mkdir(exist_ok=True)
        temporary.mkdir(exist_ok=True)
        arguments = ["--role", "agent", "--listen", listen or self.agent, "--key", self.troupe.key]
        variables = os.environ | {"TMPDIR": str(temporary)}
        return self.start(NODE, *arguments, hiding=(runs,), env=variables)

    def set_link(self, state: str) -> None:
        ip("-n", self.namespace, "link", "set", "eth", state)

    def bytes_sent(self, interface: str) -> int:
        counter = f"/sys/class/net/{interface}/statistics/tx_bytes"
        return int(self.start("cat", counter).expect(0).stdout)


@pytest.fixture
def hosts(troupe: Troupe) -> Iterator[list[Host]]:
    prefix = f"troupe-{secrets.token_hex(4)}"
    with ExitStack() as stack:

        def add_namespace(name: str) -> str:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
            return name

        try:
            hub = add_namespace(f"{prefix}-hub")
            for network in ("eth", "fast"):
                ip("-n", hub, "link", "add", "name", network, "up", "type", "bridge")
        except (OSError, subprocess.CalledProcessError) as error:
            why = getattr(error, "stderr", None) or error
            pytest.skip(f"NOT TESTED: this user may not make network namespaces: {why!r}")

        made = [Host(troupe, add_namespace(f"{prefix}-{number}"), number) for number in range(3)]
        for host in made:
            here = ("-n", host.namespace)
            for network, address in (("eth", host.address), ("fast", host.second_address)):
                port = f"{network}{host.number}"
                pair = ("type", "veth", "peer", "name", network, "netns", host.namespace)
                ip("-n", hub, "link", "add", "name", port, "master", network, "up", *pair)
                ip(*here, "address", "add", f"{address}/24", "dev", network)
                ip(*here, "link", "set", network, "up")
            ip(*here, "address", "add", f"{host.ipv6}/64", "dev", "eth", "nodad")
            ip(*here, "link", "set", "lo", "up")
        stack.callback(troupe.close)
        yield made
