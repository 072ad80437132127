#!/usr/bin/env bash
# Makes a fixture for test_stored_runs.py of a folder that holds a job.toml and its data: `run`, the
# job up to step 5, and `expected`, what it gives when it runs to its end in one go.
# A fixture stands for what users have on their disks. Add new ones, and never make one again.
set -euo pipefail
node=${TROUPE_BUILD:-$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../../build}/bin/cluster-node
cd "${1:?usage: $0 FOLDER}"
mkdir expected

"$node" --job job.toml --set output=whole
cp -r whole/model.safetensors expected
[[ ! -d whole/tables ]] || cp -r whole/tables expected
rm -r whole

"$node" --job job.toml --set train.steps=5
rm -rf run/{cluster.key,logs,tensorboard,.lock}
