# shellcheck shell=bash disable=SC2034,SC2154
# What ./dev installs, and how. `set_up` leaves the LibTorch folder in $libtorch.

cache=${TROUPE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/troupe}

build_packages=(
  g++ cmake ninja-build ccache python3-venv libcaf-dev libboost-context-dev
  libboost-program-options-dev libtomlplusplus-dev nlohmann-json3-dev zlib1g-dev doctest-dev
  libpcre2-dev libssl-dev libabsl-dev libjpeg-dev libpng-dev libprotozero-dev libutfcpp-dev
)
data_packages=(dataset-fashion-mnist)
lint_packages=(clang-format clang-tidy-22 shellcheck)
slurm_packages=(slurmctld slurmd slurm-client munge iproute2 procps)
peer_packages=(libopenmpi-dev openmpi-bin iproute2 openssl git)

fail() {
  echo "error: $*" >&2
  exit 2
}

# One job a core, but no more than memory allows: a LibTorch source takes about 1.5 GB to compile.
build_jobs() {
  local cores fitting
  cores=$(nproc)
  fitting=$(awk '/^MemTotal/ { print int($2 / 1500000) + 1 }' /proc/meminfo)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((cores < fitting ? cores : fitting))}"
}

install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    if [[ ! -f build/build.ninja ]]; then
      echo "This is not Debian, so install your distribution's equivalents of these yourself:"
      printf '  %s\n' "$@"
      echo "CAF must be version 0.17."
    fi
    if ! command -v cmake >/dev/null || ! command -v ninja >/dev/null; then
      fail "cmake or ninja is missing"
    fi
    return
  fi

  local present package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
  present=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
  for package in "$@"; do
    grep -qxF "installed $package" <<<"$present" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Installing Debian packages: ${missing[*]}"
  local by_hand="As root, run: apt-get update && apt-get install ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "there is no sudo. $by_hand"
    as_root=(sudo "${as_root[@]}")
  fi
  "${as_root[@]}" apt-get update -qq || echo "Going on with the package lists that are there."
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null ||
    fail "they were not installed. $by_hand"$'\n'"The names are those of Debian 12; CAF must be 0.17."
}

# Installs a requirements file into .venv, unless that very file already was.
install_requirements() {
  local file=$1 stamp=".venv/installed-$1"
  cmp -s "$file" "$stamp" && return
  echo "$2"
  .venv/bin/python -m pip install --quiet --requirement "$file"
  cp "$file" "$stamp"
}

# Makes the environment of this name in the cache, where clones share it, and links .venv to it.
use_environment() {
  local folder="$cache/$1" python=$2
  [[ -x "$folder/bin/pip" ]] || "$python" -m venv --clear "$folder"
  [[ -L .venv || ! -e .venv ]] || fail ".venv is in the way; name it in TROUPE_LIBTORCH after moving it"
  ln -sfn "$folder" .venv
}

use_pinned_wheel() {
  use_environment "venv-torch-$(sed -n 's/^torch==//p' requirements.txt)" python3
  install_requirements requirements.txt \
    "Installing PyTorch's wheel and NVIDIA's libraries (4.7 GB) into $(readlink .venv)"
}

# The folder of the PyTorch that an interpreter would import. Importing it would take seconds.
torch_folder_of() {
  "$1" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' \
    2>/dev/null || fail "$1 has no PyTorch"
}

name_for() { realpath --no-symlinks "$1" | sha256sum | cut -c 1-12; }

find_libtorch() {
  local named=${TROUPE_LIBTORCH:-}
  users_python=
  if [[ -z $named ]]; then
    use_pinned_wheel
    libtorch=$(torch_folder_of .venv/bin/python)
    libtorch=$(realpath "$libtorch")
    return
  fi

  [[ $named == /* || ! -e $callers_folder/$named ]] || named=$callers_folder/$named
  if [[ -f $named && $named == *.zip ]]; then
    local unpacked
    unpacked=$cache/libtorch-$(name_for "$named")-$(stat --dereference --format %s-%Y "$named")
    if [[ ! -d $unpacked ]]; then
      python3 -m zipfile --extract "$named" "$unpacked.partial"
      mv "$unpacked.partial" "$unpacked"
    fi
    libtorch=$unpacked/libtorch
  elif [[ -f $named/lib/libtorch_cpu.so ]]; then
    libtorch=$named
  elif [[ -x $named/bin/python ]]; then
    users_python=$named/bin/python
  elif [[ ! -d $named ]]; then
    users_python=$(command -v "$named" || true)
  fi
  [[ -z $users_python ]] || libtorch=$(torch_folder_of "$users_python")
  [[ -f ${libtorch:-}/lib/libtorch_cpu.so ]] ||
    fail "TROUPE_LIBTORCH=$named is not a LibTorch folder, a zip of one, or a Python with PyTorch"
  libtorch=$(realpath "$libtorch")
}

# All that a build needs, and the packages given.
set_up() {
  install_packages "${build_packages[@]}" "$@"
  find_libtorch
}

# Installing Debian's package would start a Prometheus server, so only this program is taken from it.
set_up_promtool() {
  local program=$PWD/.venv/bin/promtool
  [[ ! -x $program ]] || return 0
  if command -v promtool >/dev/null; then
    ln -sfn "$(command -v promtool)" "$program"
    return
  fi
  echo "Taking promtool from Debian's prometheus package"
  local folder
  folder=$(mktemp -d)
  (cd "$folder" && apt-get download -qq prometheus && dpkg-deb --extract ./*.deb .) ||
    fail "the tests need promtool; put it on the PATH, or as root run: apt-get update"
  install "$folder/usr/bin/promtool" "$program"
  rm -r "$folder"
}

# The Python of the tests, the benchmarks and the linter. It compares with the user's own PyTorch if
# they named one, without installing anything into their environment.
set_up_python() {
  local site='import site; print(*site.getsitepackages(), sep="\n")'
  if [[ -n $users_python ]]; then
    use_environment "venv-beside-$(name_for "$users_python")" "$users_python"
    "$users_python" -c "$site" >"$(.venv/bin/python -c "$site" | head -n 1)/users-packages.pth"
  else
    use_pinned_wheel
  fi
  install_requirements requirements-dev.txt "Installing the tools of the tests and the linter"
}
