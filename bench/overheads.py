"""Targets that are no race: the breaker's cost and reaction, allocations, and CPU at rest."""

import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import quantiles

from harness import QUEUE, Failure, Process, Setup, load, loadgen, metered, need, receiving
from harness import address_flag, tripgate_run
from race import Goal, Heat, Scores

TARGETS = ["bench-stop", "bench-tripgate", "tripgate_cli", "tripgate-loadgen"]
PROFILED_MESSAGES = 120_000
REST_SECONDS = 3
STEADY_MESSAGES = 2_000_000


def instructions(setup: Setup, *options: str) -> float:
    """Per message, between the meter's two readings."""
    setup = replace(setup, messages=PROFILED_MESSAGES, timeout=4 * setup.timeout)
    with tempfile.TemporaryDirectory() as folder:
        callgrind = [
            *[need("valgrind"), "--tool=callgrind", "--quiet"],
            *["--dump-before=getrusage", f"--callgrind-out-file={folder}/out"],
        ]
        # Valgrind cannot follow io_uring.
        metered(setup, [*callgrind, setup.programs / "bench-tripgate"], "io=epoll", *options)
        steady = Path(folder, "out.2").read_text()
    total = re.search(r"^totals: (\d+)", steady, re.MULTILINE)
    if not total:
        raise Failure("callgrind saw no instructions")
    return int(total[1]) / (setup.messages - setup.warm_up)


def allocated(setup: Setup) -> int:
    """Bytes, by the worker's thread, after the warm-up."""
    setup = replace(setup, messages=STEADY_MESSAGES)
    sample = metered(setup, [setup.programs / "bench-tripgate"])
    if sample.allocated is None:
        raise Failure("the meter did not count allocations")
    return sample.allocated


def stop_times_us(setup: Setup) -> list[float]:
    """The percentiles, from 1 to 99."""
    setup = replace(setup.on_both_cpus(), messages=10_000_000, rate=20_000, timeout=60)
    with load(setup) as broker, receiving(
        setup,
        *[setup.programs / "bench-stop", address_flag(broker.line()), "--source", QUEUE],
        *"--cores=2 --concurrency=16 --breaker-consecutive=1 --retry-delay=1ms".split(),
        "--dead-letter=reject",
    ) as receiver:
        return quantiles([ns / 1000 for ns in receiver.result()], n=100, method="inclusive")


def share_of_core(daemon: Process, event: str) -> float:
    """Over all its threads, from a little after it has logged the event."""

    def cpu_ns() -> int:
        threads = Path(f"/proc/{daemon.pid()}/task").iterdir()
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)

    daemon.until(lambda: f'"{event}"' in daemon.log())
    time.sleep(0.5)
    before = cpu_ns()
    time.sleep(REST_SECONDS)
    return (cpu_ns() - before) / (REST_SECONDS * 1e9)


def idle(setup: Setup) -> float:
    with (
        loadgen(setup, "serve") as broker,
        receiving(setup, *tripgate_run(setup, broker.line(), "accept")) as daemon,
    ):
        return share_of_core(daemon, "connected")


def circuit_open(setup: Setup) -> float:
    outage = ["--dependency=127.0.0.1:0", "--outage=0s+1h=503"]
    with (
        load(replace(setup, messages=10_000), *outage) as broker,
        receiving(setup, *tripgate_run(setup, broker.line(), broker.line())) as daemon,
    ):
        return share_of_core(daemon, "circuit_open")


def heats(base: Setup) -> Iterator[Heat]:
    return iter([])


def goals(base: Setup, scores: Scores) -> list[Goal]:
    service_bus = replace(base, service_bus=True)
    on, off = (cache(partial(instructions, base, f"breaker={mode}")) for mode in ["on", "off"])
    stop = cache(partial(stop_times_us, base))
    steady = f"Bytes allocated in {STEADY_MESSAGES * 3 // 4:,} messages"
    stopped = "From the deciding failure to both cores stopped"
    return [
        Goal("User-space instructions per message", on, "{:,.0f}"),
        Goal("Those added by the breaker", lambda: on() / off() - 1, "{:.1%}", at_most=0.03),
        Goal(steady, lambda: allocated(base), "{:,.0f}", at_most=0),
        Goal("The same on Service Bus", lambda: allocated(service_bus), "{:,.0f}", at_most=0),
        Goal(f"{stopped}, p50", lambda: stop()[49], "{:,.0f} us", at_most=200),
        Goal(f"{stopped}, p99", lambda: stop()[98], "{:,.0f} us", at_most=200),
        Goal("Share of a core when idle", lambda: idle(service_bus), "{:.3%}", at_most=0.001),
        Goal("The same when open", lambda: circuit_open(service_bus), "{:.3%}", at_most=0.001),
    ]
