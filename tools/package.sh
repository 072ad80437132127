#!/usr/bin/env bash
# package.sh BUILD: makes BUILD/package/NAME.tar.gz, an install with the libraries that another
# machine may lack. docs/install.md says which stay out.
set -euo pipefail
build=$(realpath "$1")
name=$(<"$build/package-files/name")
prefix=$build/package/$name

rm -rf "$build/package"
cmake --install "$build" --prefix "$prefix" --strip >/dev/null

# The C and C++ runtimes and OpenSSL are the system's to patch. LibTorch is too large.
left_out='^lib(c|m|dl|rt|util|pthread|stdc\+\+|gcc_s|gomp|ssl|crypto)\.so|^ld-|/libtorch/|/nvidia/|^libcu'
ldd "$prefix"/bin/* "$prefix/lib/libtroupe.so" | sed -En 's/^\s*(\S+) => (.*) \(0x.*/\1 \2/p' |
  sort -u | grep -Ev "$left_out" >"$build/package/libraries"
mkdir -p "$prefix/share/troupe/licenses"
while read -r library file; do
  file=$(realpath "$file")
  cp "$file" "$prefix/lib/troupe/$library"
  owner=$({ dpkg-query --search "*/${file##*/}" 2>/dev/null || true; } | sed -n '1s/:.*//p')
  if [[ -f /usr/share/doc/$owner/copyright ]]; then
    cp "/usr/share/doc/$owner/copyright" "$prefix/share/troupe/licenses/$owner"
  else
    echo "No licence was found for $library; add it before you pass the package on." >&2
  fi
done <"$build/package/libraries"

tar --create --gzip --owner 0 --group 0 --file "$prefix.tar.gz" --directory "$build/package" "$name"
echo "$prefix.tar.gz"
