#!/bin/bash
# cluster-bench as a user runs it. Usage: cluster_bench_test.sh PROGRAM commands|small-dev-shm
set -u
program=$1

# expect STATUS PATTERN COUNT ARGUMENT...: COUNT lines of the output match PATTERN.
expect() {
  local status=$1 pattern=$2 count=$3 output
  shift 3
  output=$("$program" "$@" 2>&1)
  if [[ $? != "$status" || $(grep -cE -- "$pattern" <<<"$output") != "$count" ]]; then
    echo "cluster-bench $*: expected status $status and $count of '$pattern' in: $output"
    exit 1
  fi
}

if [[ $2 == small-dev-shm ]]; then
  unshare --map-root-user --mount true || exit 77 # this system allows no namespaces
  exec unshare --map-root-user --mount "$0" "$1" inside-namespace
elif [[ $2 == inside-namespace ]]; then
  mount -t tmpfs -o size=4k none /dev/shm || exit 1
  expect 0 '"ok":true.*"transport":"shm"' 18 verify --ranks 2 --json
  exit
fi

expect 0 '"case":"[a-z_]+","ok":true' 18 verify --ranks 1 --json
expect 0 '"ok":true.*"transport":"shm"' 22 verify --ranks 3 --large 3M --json
expect 0 '"ok":true.*"transport":"gloo"' 18 verify --ranks 2 --transport gloo --json
expect 0 '"ok":true.*"transport":"shm\+gloo"' 18 verify --ranks 4 --hosts 2 --json
for op in all_reduce reduce_scatter all_to_all sendrecv; do
  expect 0 "\"op\":\"$op\".*\"bytes\":(0|4096),\"median_us\":[0-9]" 2 \
    collectives --ranks 2 --op $op --bytes 0,4K --seconds 0 --json
done
expect 0 '^abort +(absent|busy)' 2 abort --ranks 2
expect 0 '^Usage' 1 --help
expect 0 '^cluster-bench .Troupe. [0-9]' 1 --version
expect 2 'name a command' 1
expect 2 'ranks must be from 1' 1 verify --ranks 0
expect 2 "not 'pigeon'" 1 verify --ranks 2 --transport pigeon
expect 2 "not '-4'" 1 collectives --ranks 2 --bytes 8,-4
expect 2 'does not apply to verify' 1 verify --ranks 2 --op reduce
CUDA_VISIBLE_DEVICES='' expect 2 'GPU' 1 verify --ranks 2 --transport nccl

# Ranks die with their parent, however it ends.
"$program" collectives --ranks 2 --bytes 1M --seconds 60 &
parent=$!
deadline=$((SECONDS + 50))
until ranks=$(grep -slE "^PPid:\s+$parent$" /proc/[0-9]*/status); [[ $(wc -w <<<"$ranks") == 2 ]]; do
  ((SECONDS < deadline)) || break
done
kill -KILL $parent
wait $parent 2>/dev/null
for status in $ranks; do
  while grep -sqE '^State:\s+[^ZX[:space:]]' "$status" && ((SECONDS < deadline)); do :; done
done
((SECONDS < deadline)) || { echo "the ranks did not start, or outlived their parent" && exit 1; }
