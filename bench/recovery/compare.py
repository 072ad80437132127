"""Times a recovery: from the SIGKILL of one of two workers to the next step that is finished.

Troupe's survivor goes on alone, while a replacement starts on the other core. torchrun restarts
both of its workers, which read a checkpoint. It looks for deaths every 10 ms, ten times as often as
it does by default, and has no data set to load.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.rounds import parse_options, speed_ratio, take_turns, verdict
from bench.troupe_jobs import PATIENCE_SECONDS, Troupe
from bench.workload import SMALL, keep_to_two_cores

TARGET = 25


def kill(pid: int) -> float:
    now = time.time()
    os.kill(pid, signal.SIGKILL)
    return now


def troupe_seconds(troupe: Troupe, transport: str) -> float:
    job = troupe.endless_job(SMALL, {"cluster.workers": 2, "cluster.transport": transport})
    with troupe.node(job=job) as node:
        node.wait_for_step(SMALL.warmup_steps)
        killed = kill(node.pids()["worker 1"])
        time.sleep(0.5)  # so that reading the history takes no core from the recovery
        node.wait_for(lambda: node.events("recovered"))
    resumed = node.events("recovered")[0]["step"]
    return float(node.events("step")[resumed]["time"]) - killed


def torchrun_seconds(scratch: Path) -> float:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=3"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "--monitor-interval=0.01"]
    # In a store that outlives them, restarted workers find their predecessors' addresses, and fail.
    variables = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with (folder / "output.txt").open("w") as output:
        process = subprocess.Popen(
            [*command, "-m", "bench.recovery.peer", folder],
            env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
            stdout=output,
            stderr=output,
        )

    def await_steps(count: int, but: str = "") -> list[list[str]]:
        log, deadline = folder / "steps-1", time.monotonic() + PATIENCE_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            lines = log.read_text().split("\n")[:-1] if log.exists() else []
            if len(steps := [row for row in map(str.split, lines) if row[0] != but]) >= count:
                return steps
            time.sleep(0.2)
        sys.exit(f"torchrun ended or is stuck:\n{(folder / 'output.txt').read_text()}")

    try:
        victim = await_steps(SMALL.warmup_steps)[0][0]
        killed = kill(int(victim))
        return float(await_steps(1, but=victim)[0][1]) - killed
    finally:
        process.terminate()
        process.wait()


def main() -> None:
    options, _ = parse_options(argparse.ArgumentParser(description=__doc__), rounds=5)
    keep_to_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        troupe = Troupe(options.build, Path(scratch))
        contenders = {
            "torchrun": partial(torchrun_seconds, Path(scratch)),
            "Troupe": partial(troupe_seconds, troupe, "auto"),
            "Troupe on Gloo": partial(troupe_seconds, troupe, "gloo"),
        }
        times = take_turns(contenders, options.rounds)

    print(
        f"\n{SMALL}: from SIGKILL to the next step\n{'':16}{'ms':>9}{'range':>20}{'x torchrun':>12}"
    )
    for name, own in times.items():
        spread = f"{1e3 * min(own):.1f} - {1e3 * max(own):.1f}"
        ratio = speed_ratio(own, times["torchrun"])
        print(f"{name:16}{1e3 * statistics.median(own):9.1f}{spread:>20}{ratio:12.0f}")
    ratio = speed_ratio(times["Troupe"], times["torchrun"])
    met = verdict(ratio >= TARGET)
    print(f"Troupe takes 1/{ratio:.0f} of torchrun's time: target 1/{TARGET} {met}")


if __name__ == "__main__":
    main()
