#!/usr/bin/env bash
# Fuzzes one parser with libFuzzer, under AddressSanitizer and UBSan. See docs/formats.md.
set -euo pipefail
callers_folder=$PWD
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."
# shellcheck source=tools/setup.sh
source tools/setup.sh

parser=${1:-} seconds=${2:-600}
[[ $parser =~ ^(idx|safetensors|manifest|csv|slots)$ && $seconds =~ ^[1-9][0-9]*$ ]] ||
  fail "usage: $0 idx|safetensors|manifest|csv|slots [SECONDS]"

set_up clang-14 libclang-rt-14-dev llvm-14
flags="-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS"
flags+=" -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
cmake -S . -B build/fuzz -G Ninja -DTROUPE_FUZZ=ON -DTROUPE_WARNINGS_AS_ERRORS=OFF \
  -DCMAKE_CXX_COMPILER=clang++-14 "-DCMAKE_CXX_FLAGS=$flags" "-DLibTorch_ROOT=$libtorch" >/dev/null
cmake --build build/fuzz --parallel "$(build_jobs)" --target "fuzz-$parser"

corpus=build/fuzz/corpus/$parser
mkdir -p "$corpus"
# Each input is written to a file, so keep those in memory.
TMPDIR=$(mktemp -d -p /dev/shm)
trap 'rm -r "$TMPDIR"' EXIT
export TMPDIR TROUPE_SEEDS=$corpus

time "build/fuzz/bin/fuzz-$parser" "$corpus" "-max_total_time=$seconds" -max_len=4096 -timeout=60 \
  -rss_limit_mb=2048 -malloc_limit_mb=256 -dict=tests/parsers/words.dict -print_final_stats=1 \
  "-artifact_prefix=build/fuzz/$parser-"
