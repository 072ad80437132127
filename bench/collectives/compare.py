"""Times float32 all-reduce on two ranks: Troupe's shared memory beside Gloo and Open MPI.

The contenders take turns for several rounds, and each figure is the median over the rounds.
A rival that can be run in several ways is credited with its fastest at each size.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Size:
    """A buffer, and how many times each rival's speed Troupe is to have with it."""

    name: str
    bytes: int
    gloo_target: float
    mpi_target: float


SIZES = [
    Size("8 B", 8, 3, 1),
    Size("128 B", 128, 3, 1),
    Size("1 KiB", 1 << 10, 3, 1),
    Size("64 KiB", 64 << 10, 3, 1),
    Size("1 MiB", 1 << 20, 3, 1),
    Size("64 MiB", 64 << 20, 2, 1.5),
]
ABORT_TARGET_MS = 50

# Open MPI allocates a scratch buffer in every call. These let glibc keep it between calls.
KEEP_MEMORY = ["-x", "MALLOC_MMAP_MAX_=0", "-x", "MALLOC_TRIM_THRESHOLD_=1073741824"]


def run(command: list[str]) -> list[dict[str, float]]:
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def cluster_bench(build: Path, *arguments: str) -> list[str]:
    return [str(build / "bin/cluster-bench"), *arguments, "--ranks", "2", "--json"]


def contenders(build: Path, seconds: float) -> dict[str, list[list[str]]]:
    """The commands of each contender. All print lines with `bytes` and `median_us`."""
    mpi_program = build / "bench-bin/mpi-all-reduce"
    if not mpi_program.exists() or shutil.which("mpirun") is None:
        sys.exit("Install libopenmpi-dev and openmpi-bin, then build the target bench-collectives")
    sizes = [str(size.bytes) for size in SIZES]
    troupe = cluster_bench(
        build, "collectives", f"--bytes={','.join(sizes)}", f"--seconds={seconds}"
    )
    mpirun = ["mpirun", "--allow-run-as-root", "-n", "2", "--mca", "btl", "self,vader"]
    mpirun += ["--mca", "oob_tcp_if_include", "lo"]
    rival = [str(seconds), *sizes]
    return {
        "Troupe shm": [[*troupe, "--transport=shm"]],
        "Troupe gloo": [[*troupe, "--transport=gloo"]],
        "PyTorch Gloo": [
            [sys.executable, str(Path(__file__).parent / "gloo_all_reduce.py"), *rival]
        ],
        "Open MPI": [[*mpirun, *flags, str(mpi_program), *rival] for flags in ([], KEEP_MEMORY)],
    }


def measure(commands: dict[str, list[list[str]]], rounds: int) -> dict[str, dict[int, float]]:
    """Microseconds, by contender and then by bytes."""
    samples: dict[tuple[str, int, int, int], list[float]] = defaultdict(list)
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for name, ways in commands.items():
            for way, command in enumerate(ways):
                for line, row in enumerate(run(command)):
                    samples[name, int(row["bytes"]), way, line].append(row["median_us"])
    best: dict[str, dict[int, float]] = defaultdict(dict)
    for (name, size, _, _), times in samples.items():
        best[name][size] = min(statistics.median(times), best[name].get(size, float("inf")))
    return best


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_times(times: dict[str, dict[int, float]]) -> None:
    print("float32 all-reduce on two ranks, in microseconds")
    print(f"{'':8}" + "".join(f"{name:>14}" for name in times))
    for size in SIZES:
        print(
            f"{size.name:8}" + "".join(f"{column[size.bytes]:14.2f}" for column in times.values())
        )

    print("\nThe speed of Troupe's shared memory, as a multiple of")
    print(f"{'':8}{'the faster Gloo':>30}{'Open MPI':>30}")
    for size in SIZES:
        gloo = min(times["Troupe gloo"][size.bytes], times["PyTorch Gloo"][size.bytes])
        mpi = times["Open MPI"][size.bytes]
        cells = ""
        for rival, target in ((gloo, size.gloo_target), (mpi, size.mpi_target)):
            ratio = rival / times["Troupe shm"][size.bytes]
            cells += f"{ratio:11.2f}  target {target:3.1f} {verdict(ratio >= target):6}"
        print(f"{size.name:8}{cells}")


def print_aborts(build: Path) -> None:
    print(f"\nAn abort returns, in milliseconds (target {ABORT_TARGET_MS})")
    for transport in ("shm", "gloo"):
        rows = run(cluster_bench(build, "abort", f"--transport={transport}"))
        median, worst = (max(row[key] for row in rows) / 1e3 for key in ("median_us", "max_us"))
        met = verdict(worst <= ABORT_TARGET_MS)
        print(f"{transport:8}median {median:6.2f}  worst {worst:6.2f} {met}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each size in a round")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    print_times(measure(contenders(arguments.build, arguments.seconds), arguments.rounds))
    print_aborts(arguments.build)


if __name__ == "__main__":
    main()
