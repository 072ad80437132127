#!/usr/bin/env bash
# cached_compile.sh TROUPE COMPILER ARGUMENT...: a compiler launcher for a project that has fetched
# Troupe into that folder. It calls ccache from where a checkout's own build would, so that equal
# sources and flags give a hit. Anything else is compiled.
set -euo pipefail
troupe=$1
shift

arguments=()
previous=
for argument in "$@"; do
  if [[ $previous == -o || $previous == -MF ]]; then
    arguments+=("$PWD/$argument")
  else
    arguments+=("$argument")
  fi
  previous=$argument
done

cd "$troupe/build"
CCACHE_BASEDIR=$troupe CCACHE_DEPEND=1 \
  CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime \
  exec ccache "${arguments[@]}"
