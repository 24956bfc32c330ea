# What the scripts of tools/platforms share. Sourcing it moves to the top of the tree.
# shellcheck shell=bash
# shellcheck source=tools/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../tools/lib.sh"
source tests/lib.sh

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/tripgate/platforms

# bootstrap TARGET [MMDEBSTRAP_OPTION...]: makes a Debian 12 system in a folder or a .tar file, from
# the mirrors that this machine's apt uses.
bootstrap() {
    local settings
    install_packages mmdebstrap
    mapfile -t settings < <(apt-config dump Acquire::{Check-Date,Check-Valid-Until,http{,s}::Proxy})
    # shellcheck disable=SC2016 # apt fills in these fields
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
        'Origin: Debian' 'Identifier: Packages' 'Component: main' | grep ' bookworm' | sort -u |
        mmdebstrap --quiet "${settings[@]/#/--aptopt=}" "${@:2}" bookworm "$1" -
}

# cached NAME FUNCTION: has FUNCTION fill the folder $CACHE/NAME, whose path it is given, unless the
# same function has already done so for the same libraries.
cached() {
    local folder=$CACHE/$1 recipe
    recipe=$(declare -f "$2" && echo "${LIBRARY_PACKAGES[*]}")
    [[ ! -e $folder/recipe || $(<"$folder/recipe") != "$recipe" ]] || return 0
    say "Making $folder"
    rm -rf --one-file-system "$folder"
    mkdir -p "$folder"
    "$2" "$folder"
    echo "$recipe" >"$folder/recipe"
}

# build_native TARGET...: in build/, as tools/test does, so that neither repeats the other's work.
build_native() {
    install_test_packages dpkg-dev file:file
    say "Building"
    configure build -DTRIPGATE_TESTS=ON
    build build "$@"
}
