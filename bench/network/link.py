"""Two network namespaces, joined by a link that may be slow, or pass through a function."""

import fcntl
import os
import secrets
import select
import struct
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

INTERFACE = "eth"
ADDRESSES = ("10.77.0.1", "10.77.0.2")

# Is given each IP packet, and gives the one to deliver.
Tap = Callable[[bytes], bytes]


def ip(*words: object) -> None:
    subprocess.run(["ip", *map(str, words)], check=True, capture_output=True, timeout=60)


def inside(namespace: str) -> list[str]:
    """What runs a command there."""
    return ["ip", "netns", "exec", namespace]


def open_tunnel(namespace: str) -> int:
    """Gives the namespace an interface whose packets are read and written here."""
    set_interface, of_bare_ip_packets = 0x400454CA, 0x1001
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    name = f"tun{secrets.token_hex(4)}"
    fcntl.ioctl(tunnel, set_interface, struct.pack("16sH22x", name.encode(), of_bare_ip_packets))
    ip("link", "set", name, "netns", namespace, "name", INTERFACE)
    return tunnel


def relay(tunnels: list[int], delay: float, tap: Tap, stop: threading.Event) -> None:
    under_way: deque[tuple[float, int, bytes]] = deque()
    while not stop.is_set():
        wait = max(0, under_way[0][0] - time.monotonic()) if under_way else 0.1
        for source in select.select(tunnels, [], [], wait)[0]:
            packet = tap(os.read(source, 1 << 16))
            under_way.append((time.monotonic() + delay, sum(tunnels) - source, packet))
        while under_way and under_way[0][0] <= time.monotonic():
            _, sink, packet = under_way.popleft()
            with suppress(OSError):  # its interface is down
                os.write(sink, packet)


@contextmanager
def linked_namespaces(
    megabits: float | None = None, round_trip: float = 0, tap: Tap | None = None
) -> Iterator[list[str]]:
    """The rate is that of each direction. Not every kernel can delay packets, so a thread does."""
    namespaces = [f"troupe-{secrets.token_hex(4)}" for _ in ADDRESSES]
    with ExitStack() as stack:
        for namespace in namespaces:
            ip("netns", "add", namespace)
            stack.callback(ip, "netns", "delete", namespace)
        if round_trip or tap:
            tunnels = [open_tunnel(namespace) for namespace in namespaces]
            stop = threading.Event()
            thread = threading.Thread(
                target=relay, args=(tunnels, round_trip / 2, tap or bytes, stop)
            )
            thread.start()
            for tunnel in tunnels:
                stack.callback(os.close, tunnel)
            stack.callback(thread.join)
            stack.callback(stop.set)
        else:
            peer = ("peer", "name", INTERFACE, "netns", namespaces[1])
            ip("-n", namespaces[0], "link", "add", "name", INTERFACE, "type", "veth", *peer)

        for namespace, address in zip(namespaces, ADDRESSES, strict=True):
            ip("-n", namespace, "address", "add", f"{address}/24", "dev", INTERFACE)
            for interface in (INTERFACE, "lo"):
                ip("-n", namespace, "link", "set", interface, "up")
            if megabits:
                a_millisecond = max(4096, round(125 * megabits))
                limit = ("rate", f"{megabits}mbit", "burst", a_millisecond, "latency", "100ms")
                queue = ("tc", "qdisc", "add", "dev", INTERFACE, "root", "tbf", *limit)
                ip(*inside(namespace)[1:], *queue)
        yield namespaces
