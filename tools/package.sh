#!/usr/bin/env bash
# package.sh BUILD: makes BUILD/package/NAME.tar.gz, an install with the libraries that another
# machine may lack.
set -euo pipefail
build=$(realpath "$1")
name=$(<"$build/package-files/name")
prefix=$build/package/$name

rm -rf "$build/package"
cmake --install "$build" --prefix "$prefix" --strip >/dev/null
"$(dirname "${BASH_SOURCE[0]}")/bundle_libraries.sh" "$prefix"
tar --create --gzip --owner 0 --group 0 --file "$prefix.tar.gz" --directory "$build/package" "$name"
echo "$prefix.tar.gz"
