#!/usr/bin/env python3
"""Shows that the simulator's checkers work: plants one bug at a time in a scratch copy of the
tree, rebuilds, and prints the checker and the seed that caught it."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SEEDS = 100000


class Bug(NamedTuple):
    name: str
    path: str
    right: str
    wrong: str


BUGS = [
    Bug("complete before the retry copy is accepted", "src/delivery/broker_servicebus.c",
        "if (!error) {\n        settle(delivery, TG_FATE_RESCHEDULED);",
        "if (true) {\n        settle(delivery, TG_FATE_RESCHEDULED);"),
    Bug("abandon on open", "src/delivery/broker_servicebus.c",
        "released = {.state = TG_AMQP_RELEASED};",
        "released = {.state = TG_AMQP_MODIFIED, .delivery_failed = true};"),
    Bug("a stale outcome counts as a probe", "src/breaker/breaker.c",
        "    if (outcome != TG_OUTCOME_SUCCESS || !tg_shard_try_success(",
        "    const tg_ticket now = {load_phase(breaker), ticket->admitted_ns,\n"
        "                           state_of(load_phase(breaker)) == TG_CIRCUIT_HALF_OPEN};\n"
        "    ticket = now.probe && outcome == TG_OUTCOME_SUCCESS ? &now : ticket;\n"
        "    if (outcome != TG_OUTCOME_SUCCESS || !tg_shard_try_success("),
    Bug("every core may probe at once", "src/breaker/breaker.c",
        "if (ticket->probe)\n        refuse_until(breaker, TG_NEVER);", ""),
    Bug("a core trusts the last news, and does not ask the breaker", "src/delivery/call.c",
        "    return delivery->ticket_open;", "    return true;"),
    Bug("the last attempt is final in an outage too", "src/delivery/verdict.c",
        "if (!delivery->trouble.met_outage)", "if (true)"),
    Bug("\"unavailable\" spends an attempt", "src/delivery/verdict.c",
        "if (delivery->verdict != TG_RETRY)", "if (delivery->verdict == TG_THROTTLED)"),
    Bug("a cancelled call is completed", "src/delivery/verdict.c",
        "hands back or holds. */\n        tg_dispatch_enqueue_first(delivery);",
        "*/\n        delivery->processor->broker->settle(delivery, TG_FATE_COMPLETED);"),
    Bug("a session's messages run side by side", "src/delivery/dispatch.c",
        "delivery->lane->ordered && tg_lane_head(delivery->lane) != delivery", "false"),
    Bug("an expired lock is dispatched", "src/delivery/locks.c",
        "return lock->expires_ns > delivery->processor->sched->now_ns;", "return lock != NULL;"),
    Bug("locks are not renewed during a backoff", "src/delivery/locks.c",
        "if (lock->renewal || lock->renew_ns == TG_NEVER)",
        "if (lock->renewal || lock->renew_ns == TG_NEVER ||\n"
        "        (delivery && delivery->phase == TG_PHASE_BACKING_OFF))"),
    Bug("credit ignores the memory budget", "src/delivery/credit.c",
        "if (limit < credit)", "if (false)"),
    Bug("poison that fills the buffer is never shed", "src/delivery/shed.c",
        "!has_more_to_try && make_room(processor)",
        "!has_more_to_try && false && make_room(processor)"),
    Bug("a silent link that holds messages is not replaced", "src/delivery/lane.c",
        "(!lane->ordered && lane->source->role_counts", "(false && lane->source->role_counts"),
    Bug("nothing wakes a core when the break is over", "src/delivery/processor.c",
        "status.state == TG_CIRCUIT_OPEN ? status.open_until_ns : TG_NEVER", "TG_NEVER"),
    Bug("a subscription's retry copy goes to its topic", "src/delivery/broker_servicebus.c",
        "return is_queue ? source->address : NULL;",
        "return is_queue ? source->address : \"topic\";"),
    Bug("NimBus gives up on a retry that the topic refuses", "src/nimbus/steps.c",
        "if (TG_LIKELY(!error) || job->steps & TG_DO_DEAD_LETTER)",
        "if (!error || job->steps & TG_DO_DEAD_LETTER || current_step(job) == TG_DO_SCHEDULE)"),
    Bug("a NimBus event overtakes the parked ones", "src/nimbus/protocol.c",
        "job->in.kind == TG_NIMBUS_EVENT && may_replay && job->state.parked > 0", "false"),
]


def applies(bug: Bug) -> bool:
    count = (ROOT / bug.path).read_text().count(bug.right)
    if count != 1:
        print(f"{bug.path} has {count} places for the bug: {bug.name}", file=sys.stderr)
    return count == 1


def is_caught(bug: Bug, tree: Path) -> bool:
    file = tree / bug.path
    original = file.read_text()
    file.write_text(original.replace(bug.right, bug.wrong))
    subprocess.run(["cmake", "--build", tree / "build", "--parallel", "2", "--target",
                    "tripgate-sim"], check=True, stdout=subprocess.DEVNULL)
    file.write_text(original)
    run = subprocess.run([tree / "build/bin/tripgate-sim", "--count", str(SEEDS)],
                         check=False, capture_output=True, text=True)
    found = re.search(r'seed (\d+) broke (".*?")', run.stdout)
    verdict = f"caught by {found[2]} on seed {found[1]}" if found else "NOT CAUGHT"
    print(f"{bug.name:60}{verdict}", flush=True)
    return found is not None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only see that each still applies")
    parser.add_argument("word", nargs="?", default="", help="plant only the bugs so named")
    arguments = parser.parse_args()
    bugs = [bug for bug in BUGS if arguments.word in bug.name]
    if not bugs:
        parser.error("no bug has that in its name")
    if not all([applies(bug) for bug in bugs]):
        return 1
    if arguments.check:
        return 0
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder) / "tree"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".git", "build", "node_modules"))
        subprocess.run(["cmake", "-S", tree, "-B", tree / "build", "-DTRIPGATE_TESTS=ON",
                        "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_C_FLAGS=-O1 -w"],
                       check=True, stdout=subprocess.DEVNULL)
        return 0 if all([is_caught(bug, tree) for bug in bugs]) else 1


if __name__ == "__main__":
    sys.exit(main())
