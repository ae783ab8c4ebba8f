# shellcheck shell=bash
# Set-up shared by ./fp8check and the scripts in ci/. Source it with $root set to the checkout.
# Everything here is quick when there is nothing to do, and talks on stderr only.

: "${root:?}"
build=${FP8CHECK_BUILD_DIR:-$root/build}
pinned_torch=torch==2.11.0

say() { printf 'fp8check: %s\n' "$*" >&2; }
fail() {
  say "$*"
  exit 3
}

# stage NAME COMMAND...: the script goes on after a failure, and `require_stages` then ends it.
failed_stages=()
stage() {
  say "$1"
  "${@:2}" || failed_stages+=("$1")
}
require_stages() {
  ((${#failed_stages[@]})) || return 0
  printf 'FAILED: %s\n' "${failed_stages[@]}" >&2
  exit 1
}

# Holds off other set-ups of this checkout until `unlock_build`.
lock_build() {
  mkdir -p "$build"
  exec 9>"$build/.setup-lock"
  flock -n 9 || {
    say "waiting for another build in $build"
    flock 9
  }
}
unlock_build() { exec 9>&-; }

# Whether a program is on PATH, or a header is where the compiler or CMake would look.
has() {
  local prefix prefixes
  case $1 in
    *.h | *.hpp)
      IFS=: read -ra prefixes <<<"/usr:/usr/local:${CONDA_PREFIX:-}:${CMAKE_PREFIX_PATH:-}"
      for prefix in "${prefixes[@]}"; do [[ -e $prefix/include/$1 ]] && return 0; done
      return 1
      ;;
    /*) [[ -e $1 ]] ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

install_debian_packages() {
  local as_root=()
  if ((EUID != 0)); then as_root=(sudo -n); fi
  if ! has apt-get || ! "${as_root[@]}" true 2>/dev/null; then
    fail "some packages are missing. Install them (these are their Debian names), then try again:
    sudo apt-get update && sudo apt-get install -y $*"
  fi
  say "installing $*"
  { "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"; } \
    >"$build/apt.log" 2>&1 </dev/null ||
    fail "this failed (see $build/apt.log): sudo apt-get update && sudo apt-get install -y $*"
}

# Arguments are PROOF=PACKAGE: the package is installed unless its program or header is there.
need() {
  local entry missing=()
  for entry in "$@"; do has "${entry%%=*}" || missing+=("${entry#*=}"); done
  if ((${#missing[@]})); then install_debian_packages "${missing[@]}"; fi
}

need_toolchain() {
  need "${CXX:-c++}=g++" cmake=cmake ninja=ninja-build python3=python3 yaml-cpp/yaml.h=libyaml-cpp-dev \
    nlohmann/json.hpp=nlohmann-json3-dev CLI/CLI.hpp=libcli11-dev fmt/format.h=libfmt-dev \
    zlib.h=zlib1g-dev
}

# Prints the interpreter's own path, if it has torch.
with_torch() {
  "$1" -c 'import importlib.util, sys
sys.exit(1) if importlib.util.find_spec("torch") is None else print(sys.executable)' 2>/dev/null
}

make_venv() {
  "$1" -c 'import ensurepip' 2>/dev/null || install_debian_packages python3-venv
  "$1" -m venv --clear "$2" >&2
}

# Sets $python to FP8CHECK_PYTHON or the active Python if it has torch, else to that of .venv if it
# has. Installs nothing.
has_torch() {
  python=$(with_torch "${FP8CHECK_PYTHON:-python3}") && return
  python=$root/.venv/bin/python
  [[ -z ${FP8CHECK_PYTHON:-} && ! -e $root/.venv/.unfinished ]] && with_torch "$python" >/dev/null
}

# As has_torch, but installs the pinned torch in .venv where there is none.
find_torch() {
  local active=${FP8CHECK_PYTHON:-python3} venv=$root/.venv
  if has_torch; then return; fi
  if [[ -n ${FP8CHECK_PYTHON:-} ]]; then
    fail "FP8CHECK_PYTHON is $active, which has no torch. Install torch there, or unset the variable."
  fi
  say "$active has no torch: installing $pinned_torch in .venv (about 5 GB; pip's settings apply)"
  [[ -x $python && -x $venv/bin/pip ]] || make_venv "$active" "$venv"
  touch "$venv/.unfinished"
  "$python" -m pip install --quiet "$pinned_torch" numpy safetensors >&2 ||
    fail "pip could not install $pinned_torch. Activate a Python that has torch, then try again."
  rm "$venv/.unfinished"
}

# tool_venv FOLDER REQUIREMENTS...: an environment that sees $python's packages and adds these, so
# that the user's own stays as it is.
tool_venv() {
  local venv=$1 wanted file arguments=()
  shift
  wanted=$(echo "$python" && cat "$@")
  [[ -e $venv/.installed && $(<"$venv/.installed") == "$wanted" ]] && return
  [[ $python != "$venv"/* ]] ||
    fail "$venv is made anew from your Python, so it cannot be that one. Name another in FP8CHECK_PYTHON."
  say "installing $*"
  make_venv "$python" "$venv"
  "$python" -c 'import sys; print("\n".join(p for p in sys.path if p.endswith("-packages")))' \
    >"$("$venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')/with-torch.pth"
  for file in "$@"; do arguments+=(-r "$file"); done
  "$venv/bin/python" -m pip install --quiet "${arguments[@]}" >&2 || fail "pip could not install $*"
  echo "$wanted" >"$venv/.installed"
}

# configure FOLDER NAME=VALUE...: runs CMake unless its cache has these values already.
configure() {
  local folder=$1 setting flags=() stale=
  shift
  [[ -e $folder/build.ninja ]] || stale=1
  for setting in "$@"; do
    flags+=("-D$setting")
    [[ $(cached "$folder" "${setting%%=*}") == "${setting#*=}" ]] || stale=1
  done
  [[ -n $stale ]] || return 0
  mkdir -p "$folder"
  cmake -S "$root" -B "$folder" -G Ninja "${flags[@]}" >"$folder/configure.log" 2>&1 || {
    cat "$folder/configure.log" >&2
    rm -f "$folder/build.ninja"
    fail "CMake failed; its output is above"
  }
}

cached() { sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt" 2>/dev/null || true; }

# compile FOLDER [TARGET...]
compile() {
  local folder=$1
  shift
  # A compiler that reads LibTorch's headers takes up to 2 GiB.
  local jobs memory_jobs
  jobs=$(env -u OMP_NUM_THREADS nproc)
  memory_jobs=$(awk '/^MemAvailable/ { print int($2 / 2097152) + 1 }' /proc/meminfo)
  if ((${memory_jobs:-jobs} < jobs)); then jobs=$memory_jobs; fi
  ninja -C "$folder" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" "$@" |
    grep --line-buffered -v -e '^ninja: Entering' -e '^ninja: no work' -e 'Re-checking globbed' >&2 ||
    ((PIPESTATUS[0] == 0)) || fail "the build failed; its output is above"
}
