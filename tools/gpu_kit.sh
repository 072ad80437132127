#!/usr/bin/env bash
# gpu_kit.sh BUILD: makes BUILD/gpu-kit.tar.gz, which docs/gpu.md describes.
set -euo pipefail
build=$(realpath "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
kit=$build/gpu-kit
largest_mebibytes=50

rm -rf "$kit" "$kit.tar.gz"
# Not stripped, so that stacks have names.
cmake --install "$build" --prefix "$kit/troupe" >/dev/null
cmake --install "$build" --prefix "$kit/troupe" --component gpu-kit >/dev/null
tools/bundle_libraries.sh "$kit/troupe"
rm "$kit/troupe/lib/troupe/libtorch"

find pyproject.toml bench tests \( -name '*.py' -o -name pyproject.toml \) \
  -exec cp --parents --target-directory "$kit" {} +
install tools/run_gpu_kit.py "$kit/run"
sed -E 's/.*-torch([0-9.]+)-.*/\1/' "$build/package-files/name" >"$kit/torch-version"
git describe --always --dirty >"$kit/commit" 2>/dev/null || echo unknown >"$kit/commit"
cp -r /usr/share/datasets/fashion-mnist "$kit/"
cp /usr/share/doc/dataset-fashion-mnist/copyright "$kit/troupe/share/troupe/licenses/fashion-mnist"

tar --create --gzip --owner 0 --group 0 --file "$kit.tar.gz" --directory "$build" gpu-kit
rm -r "$kit"
if (($(stat --format %s "$kit.tar.gz") > largest_mebibytes << 20)); then
  echo "error: $kit.tar.gz is larger than $largest_mebibytes MiB" >&2
  exit 1
fi
echo "$kit.tar.gz"
