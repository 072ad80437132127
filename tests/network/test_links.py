"""Two hosts on a link that someone else can read, change, slow down or cut."""

import struct
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from bench.network.link import ADDRESSES, linked_namespaces
from tests.end_to_end.cases import ENDLESS, mlp_case
from tests.end_to_end.harness import BAD_INPUT, CTL, DONE, NODE, STOPPED
from tests.end_to_end.hosts import AGENT_PORT, Host
from tests.end_to_end.test_hosts import RUN, Spread
from tests.network.streaming import FOR_EVER

WIDE = (12, 200, 200, 5)
FIRST_PORT, LAST_PORT = 29410, 29419
PORTS = {"cluster.ports": [FIRST_PORT, LAST_PORT]}


@dataclass
class Segment:
    """Of TCP, in an IPv4 packet."""

    packet: bytes

    @property
    def is_tcp(self):
        return self.packet[0] == 0x45 and self.packet[9] == 6

    @property
    def ports(self):
        return struct.unpack_from("!HH", self.packet, 20)

    @property
    def opens_a_connection(self):
        return self.packet[33] & 0x12 == 0x02

    @property
    def payload(self):
        return self.packet[20 + 4 * (self.packet[32] >> 4) :]


@pytest.fixture
def link(troupe):
    """Makes two hosts, starts their agents, and gives both lists."""
    with ExitStack() as stack:

        def make(**options):
            try:
                namespaces = stack.enter_context(linked_namespaces(**options))
            except (OSError, subprocess.CalledProcessError) as error:
                pytest.skip(f"NOT TESTED: this user may not make such a link: {error!r}")
            stack.callback(troupe.close)
            hosts = [Host(troupe, name, number) for number, name in enumerate(namespaces)]
            return hosts, [host.start_agent() for host in hosts]

        yield make


def submit(hosts, job):
    troupe, agents = hosts[0].troupe, {"cluster.hosts": [host.agent for host in hosts]}
    job_file = troupe.write(job | agents | {"output": RUN})
    return hosts[0].start(NODE, "--job", job_file, "--key", troupe.key), troupe.run(RUN)


@pytest.mark.parametrize("encrypt", [None, False], ids=["by-default", "in-the-clear"])
def test_a_capture_has_weights_only_if_they_are_not_encrypted(troupe, link, encrypt):
    segments = []
    hosts, _ = link(tap=lambda packet: segments.append(Segment(packet)) or packet)
    case = mlp_case(troupe, WIDE)
    changes = {"cluster.encrypt": encrypt, "cluster.samplers": 2, "train.steps": 3}
    submit(hosts, case.job(changes | PORTS))[0].expect(DONE)

    segments = [segment for segment in segments if segment.is_tcp]
    capture = b"".join(segment.payload for segment in segments)
    rows = [row[:4].numpy().tobytes() for row in case.model[2].weight.detach()]
    assert len(capture) > 3 * case.model[2].weight.nbytes
    found = sum(row in capture for row in rows)
    assert found > len(rows) / 2 if encrypt is False else found == 0
    called = {segment.ports[1] for segment in segments if segment.opens_a_connection}
    assert AGENT_PORT in called
    assert {FIRST_PORT} <= called - {AGENT_PORT} <= set(range(FIRST_PORT, FIRST_PORT + 3))


def test_a_changed_message_ends_the_generation_and_no_weight(troupe, link):
    changes_wanted = []

    def swap_two_words(packet):
        """TCP's checksum stays right. Only tensors fill a packet."""
        if not changes_wanted or len(packet) < 1500 or not Segment(packet).is_tcp:
            return packet
        changes_wanted.pop()
        return packet[:1000] + packet[1002:1004] + packet[1000:1002] + packet[1004:]

    hosts, _ = link(tap=swap_two_words)
    spread = Spread(hosts, {"model.init": None, "model.sizes": WIDE}).start()
    changes_wanted.append(1)
    spread.process.wait_for(lambda: spread.run.events("recovered"), "its recovery")
    recovered = spread.run.events("recovered")[0]
    assert "was changed on its way" in recovered["cause"]
    assert recovered["from"] == "memory"
    spread.stop_and_check_bits()


def test_a_slow_link_is_named_with_the_key_to_try(troupe, link):
    hosts, _ = link(megabits=20, round_trip=0.05)
    process, run = submit(hosts, mlp_case(troupe, WIDE).job(ENDLESS))
    process.wait_for(lambda: 'try train.wire = "int8"' in process.stderr, "a notice")
    hosts[0].start(CTL, "stop", RUN).expect(DONE)
    assert process.expect(STOPPED).stderr.count("holds the job back") == 1
    sent = sum(run.column("step", "wire_bytes"))
    assert 0.5 < sent / sum(host.bytes_sent("eth") for host in hosts) < 1


@pytest.mark.parametrize("fault", ["cut", "kill"])
def test_a_host_that_is_lost_within_a_round_takes_only_its_own_part(troupe, link, fault):
    hosts, agents = link(round_trip=0.01)
    rounds = {"train.average": "weights", "train.average_every": 300, "cluster.lease": 2}
    outer = {"outer.fragments": 3, "outer.overlap": 20, "outer.wire": "int4", "outer.momentum": 0.3}
    process, run = submit(hosts, mlp_case(troupe).job(FOR_EVER | rounds | outer))
    process.wait_for(lambda: run.last_step() > 1000, "it had learnt")
    reached = run.last_step()
    hosts[1].set_link("down") if fault == "cut" else agents[1].kill_family()
    process.wait_for(lambda: run.events("recovered"), "its recovery")

    hosts[1].set_link("up") if fault == "cut" else hosts[1].start_agent()
    process.wait_for(lambda: run.column("start", "workers")[-2:] == [1, 2], "its return")
    returned = run.events("start")[-1]["from_step"]
    process.wait_for(lambda: run.last_step() > returned + 400, "another round")
    hosts[0].start(CTL, "stop", RUN).expect(DONE)

    (recovered,) = run.events("recovered")
    assert recovered["from"] == "memory"
    assert recovered["step"] >= reached
    assert returned % 300 == 0
    losses = run.column("step", "loss")
    assert run.column("step", "step") == list(range(1, len(losses) + 1))
    assert max(losses[1000:]) < losses[0] / 2
    assert {member["address"] for member in run.members("worker")} == set(ADDRESSES)


def test_timings_count_the_exchanges(troupe, link):
    hosts, _ = link(round_trip=0.1)
    rounds = {"train.average": "weights", "train.average_every": 2, "data.test": None}
    process, run = submit(
        hosts, mlp_case(troupe).job(rounds | {"report.debug": True, "report.every": 20})
    )
    process.expect(DONE)
    assert min(run.column("timing", "communication")) > 9 * 0.05


def test_too_few_ports_are_named(troupe, link):
    hosts, _ = link()
    process, _ = submit(hosts, mlp_case(troupe).job({"cluster.ports": [FIRST_PORT, FIRST_PORT]}))
    assert "(cluster.ports) are taken" in process.expect(BAD_INPUT).stderr
