# Fetches what the tests need and runs them, for tools/test and .ci/run. Source tools/lib.sh first.
# shellcheck shell=bash

SUITE_TIMEOUT=600 # seconds; only a suite that hangs gets there
[[ ${TRIPGATE_CRASH:-} != long ]] || SUITE_TIMEOUT=3600
SANITIZER_REPORT='(ERROR|WARNING): [A-Za-z]+Sanitizer|: runtime error: '
SCENARIOS=tests/data/breaker-scenarios.txt
passed=0 failed=0 skips=()

install_test_packages() {
    install_build_packages libcriterion-dev node:nodejs npm:npm openssl:openssl \
        python3:python3 python3-qpid-proton libqpid-proton11-dev-examples iproute2 \
        libseccomp-dev socat:socat sqlite3:sqlite3 strace:strace systemd-analyze:systemd "$@"
}

# fetch_conda VARIABLE FOLDER PACKAGE...: exports the path of a conda environment that holds those
# packages, if one can be had and the variable does not name one already.
fetch_conda() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tripgate/$2
    [[ -z ${!1:-} ]] || return 0
    if [[ ! -e $prefix/complete ]] && have micromamba; then
        say "Fetching ${*:3} into $prefix"
        rm -rf "$prefix"
        micromamba create -qy -p "$prefix" -c conda-forge "${@:3}" >&2 && touch "$prefix/complete"
    fi
    [[ ! -e $prefix/complete ]] || export "$1=$prefix"
}

fetch_rabbitmq() {
    fetch_conda TRIPGATE_RABBITMQ rabbitmq-4.2 rabbitmq-server=4.2
}

fetch_helm() {
    fetch_conda TRIPGATE_HELM helm-4 kubernetes-helm=4
}

# Exports TRIPGATE_RABBITMQ_3: Debian 12's packages, unpacked and laid out as that environment is.
fetch_rabbitmq_3() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tripgate/rabbitmq-3.10
    [[ -z ${TRIPGATE_RABBITMQ_3:-} ]] || return 0
    if [[ ! -e $prefix/bin ]] && have apt-get; then
        say "Unpacking RabbitMQ 3.10 into $prefix"
        rm -rf "$prefix"
        mkdir -p "$prefix/lib"
        (cd "$prefix" &&
            apt-get -qq download 'rabbitmq-server=3.10.*' erlang-{asn1,base,crypto,eldap,inets} \
                erlang-{mnesia,os-mon,parsetools,public-key,runtime-tools,ssl} \
                erlang-{syntax-tools,tools,xmerl} &&
            printf '%s\n' ./*.deb | xargs -I{} dpkg -x {} . &&
            sed -i "s|=/usr/lib/erlang|='$prefix/usr/lib/erlang'|" usr/lib/erlang/bin/erl &&
            ln -sr usr/lib/rabbitmq/lib/rabbitmq_server-* lib/rabbitmq &&
            ln -s usr/lib/erlang/bin bin) >&2 || say "RabbitMQ 3.10 cannot be had"
    fi
    [[ ! -e $prefix/bin ]] || export TRIPGATE_RABBITMQ_3=$prefix
}

# The tests start a PostgreSQL of their own, so the package is told to make no cluster to serve.
fetch_postgres() {
    local setting=/etc/postgresql-common/createcluster.d/tripgate-tests.conf root=()
    [[ -z ${TRIPGATE_POSTGRES:-} ]] && have apt-get || return 0
    ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || return 0
    ((EUID == 0)) || root=(sudo)
    echo 'create_main_cluster = false' | "${root[@]}" install -Dm 644 /dev/stdin "$setting" ||
        return 0
    install_packages postgresql || say "PostgreSQL could not be installed"
    "${root[@]}" rm "$setting"
}

# Exports TRIPGATE_PROMETHEUS, the folder that holds prometheus and promtool. Debian's package is
# unpacked, since installing it would start a server.
fetch_prometheus() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tripgate/prometheus
    [[ -z ${TRIPGATE_PROMETHEUS:-} ]] || return 0
    if [[ ! -e $prefix/complete ]] && have apt-get; then
        say "Fetching Prometheus into $prefix"
        rm -rf "$prefix"
        mkdir -p "$prefix/lists/partial"
        local apt=(apt-get -qq -o "Dir::State::Lists=$prefix/lists" -o "Dir::Cache=$prefix")
        (cd "$prefix" && "${apt[@]}" update && "${apt[@]}" download prometheus &&
            dpkg-deb -x ./*.deb . && rm -rf lists ./*.deb ./*.bin && touch complete) >&2 ||
            say "apt could not fetch Prometheus"
    fi
    [[ ! -e $prefix/complete ]] || export TRIPGATE_PROMETHEUS=$prefix/usr/bin
}

fetch_clients() {
    [[ tests/e2e/node_modules/.package-lock.json -nt tests/e2e/package-lock.json ]] ||
        (cd tests/e2e && npm ci --loglevel=error >&2) || say "npm could not install the clients"
}

# The brokers and clients, written by others, that the end-to-end tests talk to.
fetch_peers() {
    fetch_rabbitmq
    fetch_postgres
    [[ ${TRIPGATE_CRASH:-} != long ]] || fetch_rabbitmq_3
    fetch_prometheus
    fetch_helm
    fetch_clients
}

# Every suite's name: scenarios, sim, unit/FOLDER and e2e/FILE.
list_suites() {
    printf '%s\n' scenarios sim
    (cd tests && printf '%s\n' unit/* e2e/*.test.mjs) | sed 's/\.test\.mjs$//'
}

# tally STATUS TAP_FILE: adds up one run. A run that ends badly has failed, whatever it reported.
tally() {
    local failures
    failures=$(grep -c '^ *not ok ' "$2" || true)
    failed=$((failed + (failures == 0 && $1 != 0 ? 1 : failures)))
    passed=$((passed + $(grep '^ *ok ' "$2" | grep -vc '# SKIP' || true)))
    mapfile -t -O "${#skips[@]}" skips < <(sed -En 's/^ *ok [0-9 ]*- (.*) # SKIP/\1:/p' "$2")
}

# run_one COMMAND...: a test that tells how it went by its status alone.
run_one() {
    if timeout --foreground "$SUITE_TIMEOUT" "$@"; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
    fi
}

run_sim() {
    local count=5000 stories=(--story all)
    ! grep -q '^TRIPGATE_SANITIZE:STRING=.' "$1/CMakeCache.txt" || count=300 stories=(--story tenant-10)
    run_one "$1/bin/tripgate-sim" --count "$count"
    run_one "$1/bin/tripgate-sim" "${stories[@]}"
    run_one tests/sim/plant.py --check
}

run_unit() {
    local report=$1/report.tap status=0
    : >"$report"
    timeout --foreground "$SUITE_TIMEOUT" "$1/bin/test-$2" --tap="$report" 2>&1 |
        tee "$1/unit.log" || status=1
    # Criterion has passed a test by the time that its process reports a leak.
    ! grep -Eq "$SANITIZER_REPORT" "$1/unit.log" || status=1
    tally "$status" "$report"
}

run_e2e() {
    local report=$1/report.tap status=0
    if [[ ! -e tests/e2e/node_modules/.package-lock.json ]]; then
        skips+=("the end-to-end tests: npm could not install their clients")
        return
    fi
    : >"$report"
    # These mostly wait, so more of them run at once than there are cores.
    TRIPGATE_BIN=$PWD/$1/bin timeout --foreground "$SUITE_TIMEOUT" node --test \
        --test-concurrency=4 --test-reporter=spec --test-reporter-destination=stdout \
        --test-reporter=tap --test-reporter-destination="$report" "${@:2}" || status=1
    tally "$status" "$report"
}

# run_suites BUILD_FOLDER SUITE...: ends with the totals, and fails if a test did.
run_suites() {
    local suite files=()
    passed=0 failed=0 skips=()
    for suite in "${@:2}"; do
        case $suite in
        scenarios) say "$suite" && run_one "$1/bin/breaker-scenarios" "$SCENARIOS" ;;
        sim) say "$suite" && run_sim "$1" ;;
        unit/*) say "$suite" && run_unit "$1" "${suite#unit/}" ;;
        *) files+=("tests/$suite.test.mjs") ;;
        esac
    done
    if ((${#files[@]})); then
        say "end to end"
        run_e2e "$1" "${files[@]}"
    fi
    ((${#skips[@]} == 0)) || printf 'Skipped %s\n' "${skips[@]}"
    if [[ ${CI:-} == true ]]; then # where every peer can be had, so a skip hides a fault
        failed=$((failed + ${#skips[@]})) skips=()
    fi
    echo "$passed passed, $failed failed, ${#skips[@]} skipped"
    ((failed == 0))
}
