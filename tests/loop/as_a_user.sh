#!/usr/bin/env bash
# Takes Troupe as a user would, trains the demo with it, and builds and runs the three examples.
#
#   as_a_user.sh package FOLDER     from a package, with the checkout hidden in a mount namespace
#   as_a_user.sh fetch FOLDER       through FetchContent, from a git repository of the working tree
#   as_a_user.sh configure FOLDER   only fetches and configures, which is all that CI has time for
#
# FOLDER is made, and holds all that this writes. Run ./dev build first.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build=$(realpath "${TROUPE_BUILD:-$root/build}")

# run_all CLUSTER_NODE EXAMPLES
run_all() {
  "$1" --job "$2/fashion.toml"
  "$2/own_model/build/spirals" --job "$2/own_model/job.toml"
  "$1" --job "$2/plugin/job.toml"
  "$2/own_loop/build/own-loop" --job "$2/own_loop/job.toml"
}

use_package() {
  local example
  for example in troupe/share/troupe/examples/{own_model,plugin,own_loop}; do
    cmake -S "$example" -B "$example/build" -DCMAKE_PREFIX_PATH="$PWD/troupe"
    cmake --build "$example/build"
  done
  run_all troupe/bin/cluster-node troupe/share/troupe/examples
}

package() {
  mkdir troupe
  tar --extract --file "$("$root/tools/package.sh" "$build")" --strip-components 1 --directory troupe
  export -f run_all use_package
  # shellcheck disable=SC2016
  unshare --map-root-user --mount \
    bash -euc 'mount -t tmpfs none "$0"; test ! -e "$0/dev"; use_package' "$root"
}

# With the flags of the checkout's own build, for the cache's sake.
configure() {
  local git=(git --git-dir "$PWD/origin.git" --work-tree "$root")
  git init --quiet --bare --initial-branch main origin.git
  "${git[@]}" add --all
  "${git[@]}" -c user.name=test -c user.email=test@example.invalid commit --quiet --message Test
  cmake -S "$root/tests/loop/fetching" -B build -G Ninja -DTROUPE_URL="file://$PWD/origin.git" \
    -DLibTorch_ROOT="$(realpath "$build/lib/troupe/libtorch")" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O2 -DTROUPE_WARNINGS_AS_ERRORS=ON \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$root/tests/loop/cached_compile.sh;$PWD/build/troupe"
}

fetch() {
  configure
  cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-1}"
  run_all build/troupe/build/bin/cluster-node build/troupe/examples
}

if [[ $# != 2 || ! $1 =~ ^(package|fetch|configure)$ ]]; then
  echo "Usage: $0 package|fetch|configure FOLDER" >&2
  exit 2
fi
mkdir "$2"
cd "$2"
"$1"
