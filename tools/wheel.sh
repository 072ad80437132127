#!/usr/bin/env bash
# wheel.sh BUILD FOLDER: makes the wheel in FOLDER, from the programs that BUILD has already.
set -euo pipefail
root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/..
staged=$(mktemp -d)
trap 'rm -r "$staged"' EXIT

cp -r "$root"/{pyproject.toml,CMakeLists.txt,README.md,LICENSE,python} "$staged"
find "$staged" -name __pycache__ -prune -exec rm -r {} +
cmake --install "$1" --component wheel --prefix "$staged/python" --strip >/dev/null
"$root/.venv/bin/python" -m pip wheel --quiet --disable-pip-version-check --no-deps \
  --no-build-isolation --config-settings wheel.cmake=false --config-settings wheel.platlib=true \
  --wheel-dir "$2" "$staged"
realpath "$2"/troupe_train-*.whl
