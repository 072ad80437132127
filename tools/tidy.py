"""Runs clang-tidy on the project's sources and remembers clean results by content.

A result is keyed by the source, the project headers it reaches, its flags and the linter's
version and settings. The checkout's own path is left out, so clones share the cache.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
PUBLIC_INCLUDE = re.compile(r"^\s*#\s*include\s+<(troupe/[^>]+)>", re.MULTILINE)
# The first release that passes over system headers, which halves its time here.
CLANG_TIDY = "clang-tidy-22"
KEPT_FLAGS = ("-D", "-I", "-std=", "-m")


def clang_flags(command: str) -> list[str]:
    """The flags that change what a source means. Precompiled headers are g++'s alone."""
    words = shlex.split(command)
    flags: list[str] = []
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word == "-isystem":
            flags += [word, following]
        elif word.startswith(KEPT_FLAGS):
            flags.append(word)
    return flags


@functools.cache
def direct_includes(path: Path) -> list[Path]:
    text = path.read_text()
    named = [ROOT / name for name in INCLUDE.findall(text)]
    named += [ROOT / "include" / name for name in PUBLIC_INCLUDE.findall(text)]
    return [header for header in named if header.is_file()]


def files_reached(source: Path) -> set[Path]:
    reached: set[Path] = set()
    pending = [source]
    while pending:
        if (path := pending.pop()) not in reached:
            reached.add(path)
            pending += direct_includes(path)
    return reached


@functools.cache
def linter_identity() -> bytes:
    version = subprocess.check_output([CLANG_TIDY, "--version"])
    return b"".join(re.findall(rb"version \S+", version)) + (ROOT / ".clang-tidy").read_bytes()


def cache_key(source: Path, flags: list[str]) -> str:
    digest = hashlib.sha256(linter_identity())
    digest.update(" ".join(flags).replace(str(ROOT), "").encode())
    for path in sorted(files_reached(source)):
        digest.update(bytes(path.relative_to(ROOT)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def is_clean(source: Path, flags: list[str], cache: Path) -> bool:
    stamp = cache / cache_key(source, flags)
    if stamp.exists():
        return True
    command = [CLANG_TIDY, "--quiet", str(source), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)

    commands: dict[Path, str] = {}
    for entry in json.loads((options.build / "compile_commands.json").read_text()):
        unit = Path(entry["file"]).resolve()
        members = direct_includes(unit) if unit.name.startswith("unity_") else [unit]
        for source in members:
            commands.setdefault(source.resolve(), entry["command"])
    sources = [source.resolve() for source in options.sources]
    for source in sources:
        if source not in commands:
            print(f"{source.relative_to(ROOT)}: not part of this build, so not checked")

    def check(source: Path) -> bool:
        return is_clean(source, clang_flags(commands[source]), options.cache)

    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(check, (source for source in sources if source in commands)))
    print(f"clang-tidy: {results.count(True)} of {len(results)} files clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
