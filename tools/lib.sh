# What tools/demo, tools/test and .ci/run share. Sourcing it moves to the top of the tree.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

say() {
    printf '==> %s\n' "$*" >&2
}

have() {
    command -v "$1" >/dev/null
}

apt_get() {
    local root=()
    ((EUID == 0)) || root=(sudo)
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

# install_packages PACKAGE|COMMAND:PACKAGE...: installs the Debian packages that are missing. With
# a COMMAND, any copy of it on the PATH will do.
install_packages() {
    if ! have apt-get; then
        say "No apt-get here, so see to these yourself: ${*##*:}"
        return
    fi
    local wanted missing=()
    for wanted; do
        if [[ $wanted == *:* ]]; then
            have "${wanted%%:*}" || missing+=("${wanted#*:}")
        elif [[ $(dpkg-query -Wf '${db:Status-Status}' "$wanted" 2>/dev/null) != installed* ]]; then
            missing+=("$wanted")
        fi
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)) && ! have sudo; then
        say "As root, run: apt-get install ${missing[*]}"
        return 1
    fi
    say "Installing ${missing[*]}"
    apt_get update >&2 || say "Going on with the package lists as they are"
    apt_get install --no-install-recommends "${missing[@]}" >/dev/null
}

LIBRARY_PACKAGES=(libc6-dev liburing-dev libqpid-proton11-dev libssl-dev libcurl4-openssl-dev
    libjansson-dev libjemalloc-dev libwslay-dev uthash-dev node-llhttp libsqlite3-dev libpq-dev
    libnghttp2-dev libmicrohttpd-dev libsystemd-dev libyaml-dev)

# install_build_packages [MORE...]. None of our packages starts a service.
install_build_packages() {
    install_packages cc:gcc cmake:cmake ninja:ninja-build pkg-config:pkgconf ca-certificates \
        "${LIBRARY_PACKAGES[@]}" "$@"
}

# configure FOLDER [CMAKE_OPTION...]
configure() {
    CMAKE_GENERATOR=Ninja cmake -S . -B "$1" --log-level=WARNING "${@:2}" >&2
}

# build FOLDER [TARGET...]: shows progress on a terminal, and elsewhere only a failure.
build() {
    local command=(cmake --build "$1" --parallel "$(nproc)" ${2:+--target "${@:2}"})
    if [[ -t 2 ]]; then
        "${command[@]}" >&2
    elif ! "${command[@]}" >"$1/build.log" 2>&1; then
        grep -v '^\[' "$1/build.log" >&2
        return 1
    fi
}
