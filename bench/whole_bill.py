"""tripgate and the service behind it together, against a client doing the same work in process."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness import QUEUE, Failure, Sample, Setup, call, fill, load, sample_of
from on_rabbitmq import ADDRESS, rabbitmq
from order_receivers import BATCHES, CENTS, ORDER, Receiver, in_node, in_python, receive
from postgres import Database, postgres
from race import Contender, Goal, Heat, Scores, less_cpu

TARGETS = ["tripgate_cli", "tripgate-loadgen"]
TABLE = "The whole bill: tripgate and your service together"
NODE, PYTHON, RABBITMQ = "Node", "Python, TLS", "Node, RabbitMQ"
COLUMNS, DOCUMENTS, OWN = "Into PostgreSQL", "With the whole order", "Without the service"
JS_SDK, PYTHON_SDK, AMQPLIB = "JavaScript SDK", "Python SDK", "amqplib"
OURS, WHOLE = "tripgate", "tripgate, all metadata"
STRINGS, SINGLE = "tripgate, string bodies", "tripgate, no batches"
AS_STRINGS = ["--batch=200", f"--concurrency={BATCHES}", "--prefetch=0"]
AS_JSON = [*AS_STRINGS, "--json-bodies"]
BATCHED = [*AS_JSON, "--fields=id", "--properties=none"]
UNBATCHED = ["--concurrency=64"]
NEW_TABLE = """
    DROP TABLE IF EXISTS orders;
    CREATE TABLE orders (
        id text PRIMARY KEY, customer text, placed_at timestamptz, cents bigint, document jsonb);
    CHECKPOINT"""


def from_load(receiver: Receiver, *variables: str) -> Contender:
    def measure(setup: Setup) -> Sample:
        ledger: dict[str, Any] = {}
        with load(setup) as broker:
            report = receive(
                setup, receiver, broker.line(), lambda: ledger.update(json.loads(broker.line())),
                variables,
            )
        return sample_of(setup.messages, report, ledger)

    return measure


def into(database: Database, store: str, receiver: Receiver) -> Contender:
    contender = from_load(receiver, f"DATABASE_URL={database.url}", f"STORE={store}")

    def measure(setup: Setup) -> Sample:
        database.sql(NEW_TABLE)
        sample, count = contender(setup), setup.messages
        found = database.sql("SELECT count(*), sum(cents), count(document) FROM orders")
        if found != f"{count}|{count * CENTS}|{count if store == 'documents' else 0}":
            raise Failure(f"the rows, cents and documents of {count} orders are {found}")
        return sample

    return measure


def from_rabbitmq(url: str, receiver: Receiver) -> Contender:
    def measure(setup: Setup) -> Sample:
        fill(setup, url, ADDRESS)
        # AMQP 0-9-1 confirms no acknowledgement, so the last ones are given time to leave.
        report = receive(setup, receiver, url, lambda: time.sleep(0.1))
        if left := int(call(*in_node("amqplib.mjs"), url, QUEUE, "depth")):
            raise Failure(f"{left} messages are still in the queue")
        return sample_of(setup.messages, report)

    return measure


def heats(base: Setup) -> Iterator[Heat]:
    def heat(case: str, setup: Setup, contenders: dict[str, tuple[Contender, int]]) -> Heat:
        """Each contender has its number of messages, as compilers must warm up."""
        counts = {name: count for name, (_, count) in contenders.items()}
        runners = {name: contender for name, (contender, _) in contenders.items()}
        return Heat(TABLE, case, setup, runners, seconds=None, fixed=counts, headline=case == NODE)

    base = replace(base, body=ORDER, service_bus=True)
    sdk, batched = Receiver(in_node("sdk.mjs")), Receiver(in_node("service.mjs"), BATCHED)
    single = replace(batched, flags=UNBATCHED, path="/one")
    yield heat(NODE, base, {
        JS_SDK: (from_load(sdk), 40_000),
        SINGLE: (from_load(single), 40_000),
        STRINGS: (from_load(replace(batched, flags=AS_STRINGS)), 200_000),
        WHOLE: (from_load(replace(batched, flags=AS_JSON)), 200_000),
        OURS: (from_load(batched), 200_000),
    })
    yield heat(OWN, base, {
        SINGLE: (from_load(replace(single, counts_program=False)), 40_000),
        WHOLE: (from_load(replace(batched, flags=AS_JSON, counts_program=False)), 200_000),
        OURS: (from_load(replace(batched, counts_program=False)), 200_000),
    })
    with postgres(base) as database:
        for case, store, count in (COLUMNS, "columns", 120_000), (DOCUMENTS, "documents", 40_000):
            yield heat(case, base, {
                JS_SDK: (into(database, store, sdk), 30_000),
                OURS: (into(database, store, batched), count),
            })
    with rabbitmq(base) as url:
        yield heat(RABBITMQ, replace(base, service_bus=False), {
            AMQPLIB: (from_rabbitmq(url, Receiver(in_node("amqplib.mjs"))), 50_000),
            OURS: (from_rabbitmq(url, batched), 50_000),
        })
    # The Python SDK speaks only TLS, and only to this port.
    secure = replace(base, tls=True, broker_flags=["--listen=127.0.0.1:5671"])
    service = Receiver(in_python("service.py"), [*BATCHED, f"--ca-file={base.certificate}"])
    yield heat(PYTHON, secure, {
        PYTHON_SDK: (from_load(Receiver([*in_python("sdk.py"), base.certificate])), 8000),
        OURS: (from_load(service), 60_000),
    })


def goals(base: Setup, scores: Scores) -> list[Goal]:
    def cpu(what: str, case: str, peer: str, at_least: float | None, ours: str = OURS) -> Goal:
        return Goal(what, lambda: less_cpu(scores, case, ours, peer), "{:.2f}x", at_least)

    def rate(what: str, case: str, at_least: float | None = None) -> Goal:
        def measure() -> float:
            return scores[case][OURS].per_second / scores[case][JS_SDK].per_second

        return Goal(what, measure, "{:.2f}x", at_least)

    return [
        cpu("Less CPU with a Node service than the JavaScript SDK", NODE, JS_SDK, 5),
        cpu("The same with all metadata", NODE, JS_SDK, None, WHOLE),
        cpu("The same on RabbitMQ, than amqplib", RABBITMQ, AMQPLIB, 1),
        cpu("The same with a Python service, than the Python SDK", PYTHON, PYTHON_SDK, 1),
        rate("Rows a second into PostgreSQL, against the SDK", COLUMNS, 2),
        rate("The same with the whole order as jsonb", DOCUMENTS),
        cpu("Less CPU of tripgate's own in batches than without", OWN, SINGLE, 5, WHOLE),
    ]
