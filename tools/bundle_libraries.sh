#!/usr/bin/env bash
# bundle_libraries.sh PREFIX: copies into an install the libraries that another machine may lack,
# with their licences. docs/install.md says which stay out.
set -euo pipefail
shopt -s nullglob
prefix=$1

# The C and C++ runtimes and OpenSSL are the system's to patch. LibTorch is too large.
left_out='^lib(c|m|dl|rt|util|pthread|stdc\+\+|gcc_s|gomp|ssl|crypto|troupe)\.so|^ld-|/(lib)?torch/|/nvidia/|^libcu'
libraries=$(ldd "$prefix"/{bin,test-bin}/* "$prefix/lib/libtroupe.so" |
  sed -En 's/^\s*(\S+) => (.*) \(0x.*/\1 \2/p' | sort -u | grep -Ev "$left_out")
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
done <<<"$libraries"
