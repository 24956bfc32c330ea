"""What Service Bus, sessions, NimBus, the inbox and a second core cost tripgate."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace

from against_proton import library
from harness import Sample, Setup, drain, tripgate_run
from race import Contender, Goal, Heat, Scores, less_cpu

TARGETS = ["bench-tripgate", "tripgate_cli", "tripgate-loadgen"]


def on_service_bus(contender: Contender, *broker_flags: object) -> Contender:
    return lambda setup: contender(replace(setup, service_bus=True, broker_flags=broker_flags))


def accepting(*flags: object) -> Contender:
    return lambda setup: drain(
        setup, lambda address, _: tripgate_run(setup, address, "accept", *flags)
    )


def with_inbox(setup: Setup) -> Sample:
    # Beside the build, as the usual temporary folder may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=setup.programs.parent) as folder:
        return library(f"inbox=sqlite:{folder}/inbox.db")(setup)


def heats(base: Setup) -> Iterator[Heat]:
    table = "Features"
    base = replace(base, messages=20_000)
    paths = {"plain AMQP": library(), "Service Bus": on_service_bus(library())}
    yield Heat(table, "Broker", base, paths, headline=True)
    yield Heat(table, "Inbox", base, {"none": library(), "SQLite": with_inbox}, seconds=0.5)
    retrying = on_service_bus(library("retry-delay=1ms", "max-attempts=1000"))
    yield Heat(table, "10% failing", replace(base, fail_every=10), {"Service Bus": retrying})

    for count in [1, 10, 100, 1000]:
        ours = library("sessions=on", f"concurrency={count}", f"prefetch={max(1000, 16 * count)}")
        contenders = {"Service Bus": on_service_bus(ours, f"--sessions={count}")}
        yield Heat(table, f"{count:,} busy session{'s' * (count > 1)}", base, contenders)

    endpoint = ["--nimbus-endpoint", "billing"]
    subscriber = accepting(*endpoint, "--concurrency=1000", "--prefetch=10000")
    nimbus = on_service_bus(subscriber, *endpoint, "--sessions=1000")
    yield Heat(table, "NimBus", base, {"1,000 sessions": nimbus}, seconds=0.7)

    cores = {
        "one": accepting("--cores=1", f"--cpus={base.receiver_cpus}"),
        "two": accepting("--cores=2", f"--prefetch={2 * base.credit}"),
    }
    yield Heat(table, "Cores", base.on_both_cpus(), cores, seconds=1)


def goals(base: Setup, scores: Scores) -> list[Goal]:
    return [
        Goal(
            "CPU on Service Bus against plain AMQP",
            lambda: less_cpu(scores, "Broker", "plain AMQP", "Service Bus"), "{:.2f}x", at_most=1.5,
        ),
        Goal("SQLite inbox", lambda: scores["Inbox"]["SQLite"].per_second, "{:,.0f}/s", 50_000),
        Goal(
            "CPU per message on two cores against one",
            lambda: less_cpu(scores, "Cores", "one", "two"), "{:.2f}x", at_most=1,
        ),
    ]
