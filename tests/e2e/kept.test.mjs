// Nothing is kept in silence: held, give-up, and what the status, metrics, log and webhooks say.
import assert from 'node:assert/strict';
import { availableParallelism } from 'node:os';
import { describe, test } from 'node:test';

import { httpService, run, start } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { receiver, request, send, words } from './harness/operations.mjs';

const CORES = `--cores ${Math.min(2, availableParallelism())}`;
const notices = (webhook) => webhook.calls.map(({ body }) => JSON.parse(body));
const lines = (text) => text.split('\n').slice(0, -1);
const kept = (scrape, reason) => scrape[`messages_kept{reason="${reason}"}`];
// Too few calls fail in these tests to open this circuit.
const STAYS_CLOSED = '--breaker-min-throughput 100000 --breaker-consecutive 1000';

async function scene(t, entity, respond, flags) {
  const broker = await loadgen(t, 'serve', words(`${entity} q`));
  const service = await httpService(t, respond);
  const tripgate = await receiver(t, broker.address, `--handler ${service.url} ${flags}`);
  const ask = (...args) => run(t, 'tripgate', [...args, '--control', tripgate.socket]);
  return Object.assign(tripgate, {
    broker,
    service,
    ask,
    send: (...args) => send(t, broker, ...args),
    held: async () => lines(await tripgate.command('held --json --limit 1000')).map((line) => JSON.parse(line)),
    async giveUp(...args) {
      const command = await ask('give-up', '--json', ...args);
      assert.equal(command.status, 0, command.tail);
      return JSON.parse(command.stdout).covered;
    },
    untilGaveUp: (count) => tripgate.scrapeUntil((m) => m['dead_letters_total{reason="GaveUp"}'] === count),
  });
}

describe('kept messages', { concurrency: 3 }, () => {
  test('a session whose head always gets 503 is shown, notified of, and ended by give-up', async (t) => {
    const [json, slack, teams] = await Promise.all([0, 1, 2].map(() => httpService(t)));
    const tripgate = await scene(t, '--session-queue', ({ id }) => (id === 'head' ? 503 : 200),
      `--sessions --retry-delay 50ms --retry-max-delay 200ms --notify-kept-after 500ms --notify ${json.url} ` +
      `--notify-slack ${slack.url} --notify-teams ${teams.url} --notify-circuit off --breaker-break 200ms`);
    await tripgate.send(1, '--session', 'cart-7', '--id', 'head');
    await tripgate.send(3, '--session', 'cart-7', '--id', 'behind');
    await tripgate.send(5, '--session', 'other');
    const scrape = await tripgate.scrapeUntil((m) =>
      m.settled('completed') === 5 && m.oldest_kept_age_seconds > 0.5 && m.circuit === 0);
    assert.deepEqual([scrape.sessions_stuck, kept(scrape, 'unavailable'), scrape.idle], [1, 1, 0]);

    const text = await tripgate.command('status');
    assert.match(text, /^q: receiving; keeping 1 message; 1 session is stuck\n/);
    assert.match(text, /Kept +1 unavailable: its handler is unavailable\n/);
    assert.match(text, /Oldest kept +for \S+: message head in session cart-7 of q, because .*Http503/);
    const { kept: summary } = await tripgate.state();
    assert.deepEqual([summary.messages, summary.stuck_sessions, summary.reasons.unavailable], [1, 1, 1]);
    assert.match(await tripgate.command('held'), /^ID +SESSION +KIND .*\nhead +cart-7 +q .* unavailable/);

    await tripgate.until(() => [json, slack, teams].every(({ calls }) => calls.length > 0));
    const [first] = notices(json);
    assert.deepEqual([first.Severity, first.Title, first.EventId, first.MessageId],
      [3, 'Messages are being kept: q', 'kept:q:Keeping', 'head']);
    for (const { calls } of [json, slack, teams]) {
      assert.match(String(calls[0].body), /in session cart-7 of q, because its handler is unavailable.*give-up --session/);
    }

    assert.match(await tripgate.command('give-up --session other'), /^No message .* has that session/);
    assert.match(await tripgate.command('give-up --session cart-7'), /^Giving up on 1 message,.*\n.*as they return/);
    const after = await tripgate.scrapeUntil((m) => m.settled('completed') === 8 && m.idle);
    assert.deepEqual([after['dead_letters_total{reason="GaveUp"}'], after.sum('messages_kept'), after.sessions_stuck], [1, 0, 0]);
    assert.deepEqual(tripgate.service.calls.slice(-3).map(({ id }) => id), ['behind-1', 'behind-2', 'behind-3']);
    await tripgate.until(() => notices(json).at(-1).EventId === 'kept:q:Over');
    assert.deepEqual(notices(json).map(({ Severity }) => Severity), [3, 0]);
    assert.match(await tripgate.command('held'), /^No message is running/);
    assert.equal(await tripgate.stop(), 0);
  });

  test('a lone stuck session that opens the circuit is still shown, and can be ended', async (t) => {
    const webhook = await httpService(t);
    const tripgate = await scene(t, '--session-queue', ({ id }) => (id === 'head' ? 503 : 200),
      '--sessions --retry-delay 10ms --retry-max-delay 10ms --breaker-min-throughput 2 --breaker-break 100ms ' +
      `--notify ${webhook.url} --notify-circuit off --notify-kept-after 1s`);
    await tripgate.send(1, '--session', 's', '--id', 'head');
    await tripgate.send(3, '--session', 's');
    await tripgate.untilLogged('circuit_open');
    await tripgate.until(() => webhook.calls.length > 0, 'a notice');
    assert.match(notices(webhook)[0].Message, /head in session s /);
    assert.equal(await tripgate.giveUp('--session', 's'), 1);
    await tripgate.untilGaveUp(1);
    await tripgate.scrapeUntil((m) => m.settled('completed') === 3);
  });

  test('copies are listed while they wait on the broker, and given up on as they return', async (t) => {
    const tripgate = await scene(t, '--queue', () => 503,
      `${STAYS_CLOSED} ${CORES} --kind-property tenant --retry-delay 2s --retry-max-delay 2s`);
    await tripgate.send(3, '--id', 'a', '--property', 'tenant=acme');
    await tripgate.send(2, '--id', 'b', '--property', 'tenant=bolt');
    const all = await tripgate.until(async () => {
      const held = await tripgate.held();
      return held.length === 5 && held.every(({ place }) => place === 'broker') && held;
    });
    assert.deepEqual(all.map(({ id, kind, kept: why }) => `${id} ${kind} ${why}`).sort(), [
      ...[1, 2, 3].map((n) => `a-${n} q:tenant=acme unavailable`),
      ...[1, 2].map((n) => `b-${n} q:tenant=bolt unavailable`),
    ]);
    assert(all.every(({ cause, age_ms: age }, i) => /^Http503/.test(cause) && age <= (all[i - 1] ?? all[0]).age_ms));

    const table = lines(await tripgate.command('held --limit 2'));
    assert.deepEqual([table.length, table[3]], [6, '... and 3 more; raise --limit to see them']);
    const cut = await tripgate.ask('held', '--limit', 4, '--json');
    assert.deepEqual([lines(cut.stdout).length, cut.stderr], [4, '... and 1 more; raise --limit to see it\n']);

    assert.equal(await tripgate.giveUp('--kind', 'q:tenant=acme'), 3);
    await tripgate.untilGaveUp(3);
    assert.equal(await tripgate.giveUp('--id', 'b-1'), 1);
    await tripgate.untilGaveUp(4);
    tripgate.service.respond = ({ id }) => (id === 'b-2' ? 200 : 503);
    await tripgate.scrapeUntil((m) => m.settled('completed') === 1 && m.sum('messages_kept') === 0);

    // An order covers what had failed when it was given, and nothing later.
    assert.equal(await tripgate.giveUp('--all'), 0);
    await tripgate.send(1, '--id', 'later', '--property', 'tenant=acme');
    await tripgate.until(() => tripgate.service.calls.filter(({ id }) => id === 'later').length === 2);
    assert.equal((await tripgate.scrape()).settled('dead_lettered'), 4);
    assert.equal(await tripgate.giveUp('--all'), 1);
    await tripgate.untilGaveUp(5);
  });

  test('any id gets through to give-up, as sent or as listed, and none steers the terminal', async (t) => {
    const tripgate = await scene(t, '--queue', () => 503,
      `${STAYS_CLOSED} --retry-hold --retry-delay 1h --retry-max-delay 1h`);
    const ids = ['..', 'a/../b', 'a b+c', '50%25?x=1#y', ' padded ', '--all', '"q"\\', '界'.repeat(128),
      `${'界'.repeat(127)}x`, 'esc\x1b[2J\n\u202e', 'tab\there'];
    for (const id of ids) await tripgate.send(1, `--id=${id}`);
    await tripgate.scrapeUntil((m) => kept(m, 'unavailable') === ids.length);
    const table = await tripgate.command('held');
    assert(/^[ -~界\n]*$/.test(table), table);
    assert.equal(lines(table).length, 1 + ids.length + 2);

    assert((await tripgate.held()).some(({ id }) => id === 'tab\\x09here'));
    for (const id of [...ids.slice(0, -1), 'tab\\x09here']) assert.equal(await tripgate.giveUp(`--id=${id}`), 1, id);
    await tripgate.untilGaveUp(ids.length);
  });

  test('a session whose reply cannot be sent is notified of with advice that fits', async (t) => {
    const webhook = await httpService(t);
    const tripgate = await scene(t, '--session-queue', () => ({ status: 200, body: 'reply' }),
      `--sessions --reply --notify-kept-after 100ms --notify ${webhook.url}`);
    await tripgate.send(1, '--session', 'cart-7', '--reply-to', 'missing');
    const { Message } = await tripgate.until(() => notices(webhook)[0]);
    assert.match(Message, /in session cart-7 of q, because its reply cannot be sent\. The log says why/);
    assert.doesNotMatch(Message, /--dead-letter-address|--session/);
  });

  test('a source that an oversized message has stopped gives that cause in its status', async (t) => {
    const broker = await loadgen(t, 'serve', words('--plain --queue q --queue dead'));
    const tripgate = await receiver(t, broker.address, '--handler accept --max-message-size 256 --dead-letter-address dead');
    await send(t, broker, 1, '--subject', 'x'.repeat(1000));
    await tripgate.untilLogged('dead_letter_failed');
    assert.match(await tripgate.command('status'), /Broker error .*receiving from q: a message is over --max-message-size/);
  });

  test('a running call is listed, and --watch says what is kept', async (t) => {
    const tripgate = await scene(t, '--queue', ({ id }) => (id === 'slow' ? new Promise(() => {}) : 503),
      `${STAYS_CLOSED} --retry-delay 1h --retry-max-delay 1h`);
    await tripgate.send(1, '--id', 'slow');
    await tripgate.until(() => tripgate.service.calls.length === 1); // the oldest is listed first
    await tripgate.send(1, '--id', 'down');
    await tripgate.scrapeUntil((m) => m.settled('rescheduled') === 1 && m.messages_in_flight === 1);
    assert.deepEqual((await tripgate.held()).map(({ id, place, kept: why }) => [id, place, why]),
      [['slow', 'running', null], ['down', 'broker', 'unavailable']]);
    const watch = start(t, 'tripgate', words(`status --watch --control ${tripgate.socket}`));
    await watch.untilPrinted(/^q: receiving; keeping 1 message; /);
  });

  test('an outage is a few lines of log, and no notice of kept messages, however many probes fail', async (t) => {
    const webhook = await httpService(t);
    const tripgate = await scene(t, '--queue', () => 500,
      `--retry-delay 10ms --retry-max-delay 10ms --breaker-break 10ms --notify ${webhook.url}`);
    await tripgate.send(50);
    await tripgate.scrapeUntil((m) => m.sum('nimbus_circuit_breaker_transitions_total') > 80);
    tripgate.service.respond = () => 200;
    await tripgate.scrapeUntil((m) => m.settled('completed') === 50);
    assert.equal(await tripgate.stop(), 0);
    const story = tripgate.logs.filter(({ event }) => /^(circuit|message|calls)_/.test(event));
    assert(story.length < 12, tripgate.tail);
    assert.deepEqual(notices(webhook).map(({ EventId }) => EventId), ['circuit:q:Open', 'circuit:q:Closed']);
  });

  test('give-up takes exactly one selector, and the socket refuses what is unclear', async (t) => {
    const tripgate = await scene(t, '--queue', () => 503, '--retry-hold --retry-delay 1h --retry-max-delay 1h');
    await tripgate.send(1, '--id', 'm');
    await tripgate.scrapeUntil((m) => kept(m, 'unavailable') === 1);
    for (const [args, text] of [[[], /exactly one of/], [['--all', '--id', 'm'], /exactly one of/],
      [['--id', ''], /--id: the value is empty/], [['--id', '--all'], /--id needs a value/],
      [['--kind', 'x'.repeat(9000)], /--kind: it is longer than/]]) {
      const command = await tripgate.ask('give-up', ...args);
      assert.equal(command.status, 2, command.tail);
      assert.match(command.stderr, text);
    }
    for (const [method, path, status] of [['GET', '/give-up/all', 405], ['POST', '/give-up/', 400],
      ['POST', '/give-up/id/', 400], ['POST', '/give-up/allx', 400], ['GET', '/held/x', 400]]) {
      assert.equal((await request(tripgate.socket, path, method)).status, status, path);
    }
    assert.equal(await tripgate.giveUp('--kind', '%'.repeat(8192)), 0);
    assert.equal((await tripgate.held()).length, 1);
  });
});
