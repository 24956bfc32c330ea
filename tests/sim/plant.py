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
SEEDS = 5000


class Bug(NamedTuple):
    name: str
    path: str
    right: str
    wrong: str


JUDGEMENT = "src/policy/judgement.c"
BUGS = [
    Bug("evidence: a message is dead-lettered with no witness", JUDGEMENT,
        "witnessed |= facts->kind_succeeded_since ||", "witnessed = true ||"),
    Bug("evidence: every retry verdict spends an attempt", JUDGEMENT,
        "is_strict ? TG_KEPT_NOT : excuse_for(history, failure)", "TG_KEPT_NOT"),
    Bug("evidence: \"unavailable\" spends an attempt", "src/delivery/verdict.c",
        "if (delivery->verdict == TG_RETRY)\n",
        "if (delivery->verdict == TG_RETRY || delivery->verdict == TG_UNAVAILABLE)\n"),
    Bug("wellness: a kind is always well", "src/policy/evidence.c",
        ".kind_is_well = !was_unwell &&", ".kind_is_well = true ||"),
    Bug("doubt: a bare 4xx is dead-lettered at once", JUDGEMENT,
        "TG_KEPT_NOT ? TG_RULING_DOUBT : TG_RULING_RETRY",
        "TG_KEPT_NOT ? TG_RULING_REFUSED : TG_RULING_RETRY"),
    Bug("stepping aside: known failures reach the breaker", "src/delivery/tries.c",
        "is_aside ? TG_OUTCOME_NEUTRAL : outcome", "outcome"),
    Bug("stepping aside: retries have no budget", "src/policy/retry_budget.c",
        "    /* Tokens count calls.", "    return load->now_ns;\n    /*"),
    Bug("search: probes never look down the queue", "src/policy/search.c",
        "search->is_wanted = like_poison;", ""),
    Bug("kinds: one that is down never steps aside", "src/policy/evidence.c",
        "    return is_down;", "    return is_down && false;"),
    Bug("copies: the original is completed though its copy was refused", "src/delivery/copier.c",
        "if (!error) {\n        source->copy_failures",
        "if (true) {\n        source->copy_failures"),
    Bug("copies: a worn message is never replaced", "src/delivery/queue.c",
        "WORN_AFTER = 2", "WORN_AFTER = 2000"),
    Bug("copies: failures that fill the buffer stay there", "src/delivery/copier.c",
        "        make_room(context);", "        (void)0;"),
    Bug("copies: a subscription's goes to its topic", "src/brokers/service_bus.c",
        "return is_queue ? entity->address : NULL;",
        "return is_queue ? entity->address : \"topic\";"),
    Bug("throttling: one message's 429 pauses them all", "src/policy/evidence.c",
        "pauses = throttles && evidence->throttled.count > TG_FEW;",
        "pauses = type == TG_FAILURE_THROTTLED;"),
    Bug("limits: the partial outage limit holds in a total outage too", JUDGEMENT,
        "history->partial_ns >= limit_ns &&",
        "tg_history_age_ns(history, failure->now_ms) >= limit_ns ||\n false &&"),
    Bug("abandon on open", "src/brokers/service_bus.c",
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
    Bug("a core trusts the last news, and does not ask the breaker", "src/delivery/tries.c",
        "context->policy->breaker_mode == TG_BREAKER_OBSERVE;", "true;"),
    Bug("a cancelled call is completed", "src/delivery/verdict.c",
        "tg_verdict_conclude(held, TG_ACTION_RESUME);",
        "tg_verdict_conclude(held, TG_ACTION_COMPLETE);"),
    Bug("a session's messages run side by side", "src/delivery/queue.c",
        "link->broker.is_session && tg_link_head(link) != held", "false"),
    Bug("an expired lock is dispatched", "src/brokers/broker.h",
        ": receipt->lock.expires_ns > now_ns;", ": true;"),
    Bug("locks are not renewed", "src/brokers/locks.c",
        "    lock->renew_ns = due_ns;", "    lock->renew_ns = due_ns = TG_NEVER;"),
    Bug("memory is not limited", "src/delivery/buffer.c",
        "(size_t)(share - TG_MIN(reserve, share / 2))", "SIZE_MAX / 2"),
    Bug("nothing wakes a core when the break is over", "src/delivery/processor.c",
        "status.state == TG_CIRCUIT_OPEN ? status.open_until_ns : TG_NEVER", "TG_NEVER"),
    Bug("NimBus gives up on a retry that the topic refuses", "src/nimbus/steps.c",
        "if (TG_LIKELY(!error) || job->steps & TG_DO_DEAD_LETTER)",
        "if (!error || job->steps & TG_DO_DEAD_LETTER || current_step(job) == TG_DO_SCHEDULE)"),
    Bug("a NimBus event overtakes the parked ones", "src/nimbus/turn.c",
        "        !is_republished(job) || (other->position", "        (other->position"),
    Bug("NimBus hand-over: v3's republished events pass for new ones", "src/nimbus/inbound.c",
        "event_id_type != TG_TYPE_UUID", "false"),
    Bug("NimBus overlooks republished events in the session's queue", "src/nimbus/turn.c",
        "if (!other->is_republished)", "if (true)"),
    Bug("NimBus hand-over: an unblocked session is only woken", "src/nimbus/protocol.c",
        "? TG_DO_REQUEST_DRAIN\n", "? TG_DO_WAKE\n"),
    Bug("NimBus hand-over: a drain that is cut short leaves nothing", "src/nimbus/drain.c",
        "request, TG_DO_REQUEST_DRAIN |", "request, TG_DO_CANCEL_BACKSTOP |"),
    Bug("NimBus parks behind a replay and requests no drain", "src/nimbus/protocol.c",
        "(is_blocked ? 0U : TG_DO_REQUEST_DRAIN_OF_COPY)", "0U"),
    Bug("a NimBus event that is parked again loses its place", "src/nimbus/protocol.c",
        "if (!job->in.is_republished)", "if (true)"),
    Bug("NimBus clears the state while events are parked", "src/nimbus/turn.c",
        "job->turn.has_other = true;", ""),
]


def applies(bug: Bug) -> bool:
    count = (ROOT / bug.path).read_text().count(bug.right)
    if count != 1:
        print(f"{bug.path} has {count} places for the bug: {bug.name}", file=sys.stderr)
    return count == 1


def first_failure(tree: Path, *flags: str) -> str | None:
    subprocess.run(["cmake", "--build", tree / "build", "--parallel", "2", "--target",
                    "tripgate-sim"], check=True, stdout=subprocess.DEVNULL)
    run = subprocess.run([tree / "build/bin/tripgate-sim", "--count", str(SEEDS), *flags],
                         check=False, capture_output=True, text=True)
    found = re.search(r'seed (\d+) broke (".*?")', run.stdout)
    return f"{found[2]} on seed {found[1]}" if found else None


def is_caught(bug: Bug, tree: Path) -> bool:
    file = tree / bug.path
    original = file.read_text()
    file.write_text(original.replace(bug.right, bug.wrong))
    flags = ["--shape", "nimbus"] if bug.path.startswith("src/nimbus/") else []
    found = first_failure(tree, *flags)
    file.write_text(original)
    print(f"{bug.name:66}{f'caught by {found}' if found else 'NOT CAUGHT'}", flush=True)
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
        unwanted = shutil.ignore_patterns(".git", "build", "build-*", "node_modules")
        shutil.copytree(ROOT, tree, ignore=unwanted)
        subprocess.run(["cmake", "-S", tree, "-B", tree / "build", "-DTRIPGATE_TESTS=ON",
                        "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_C_FLAGS=-O1 -w"],
                       check=True, stdout=subprocess.DEVNULL)
        if found := first_failure(tree):
            print(f"with no bug planted: {found}", file=sys.stderr)
            return 1
        return 0 if all([is_caught(bug, tree) for bug in bugs]) else 1


if __name__ == "__main__":
    sys.exit(main())
