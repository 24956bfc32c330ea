// --metrics: the numbers, the health endpoints, and what Prometheus makes of them.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import net from 'node:net';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

import { EVERYTHING, queryOf, render, withoutHelm } from './harness/chart.mjs';
import { freePort, httpService, run, start, tcpRelay, tempDir } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import {
  prometheusProgram, receiver, request, send, withoutPrometheus, words,
} from './harness/operations.mjs';

const inTree = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const serve = (t, flags = '--queue q') => loadgen(t, 'serve', words(flags));
const CORES = `--cores ${Math.min(2, availableParallelism())}`;
const transitions = (from, to) =>
  'nimbus_circuit_breaker_transitions_total{nimbus_endpoint="q",' +
  `nimbus_circuit_breaker_from="${from}",nimbus_circuit_breaker_to="${to}"}`;

describe('metrics', { concurrency: 2 }, () => {
  test('account for every message in every scrape, through an outage', { timeout: 120_000 }, async (t) => {
    const load = await loadgen(t, 'load', words(
      '--queue q --count 6000 --size 100 --dependency 127.0.0.1:0 --linger 1m'));
    await load.ask('outage 503');
    const tripgate = await receiver(t, load.address, `--handler ${load.service} ${CORES} ` +
      '--prefetch 100 --breaker-break 200ms --retry-delay 20ms --retry-max-delay 100ms --log-level debug');
    let last = await tripgate.scrape();
    while (last.settled('completed') < 6000) {
      const next = await tripgate.scrape();
      for (const key of Object.keys(last).filter((name) => /_(total|count|bucket)\b/.test(name))) {
        assert(next[key] >= last[key], `${key} fell`);
      }
      assert(next.messages_in_flight + next.messages_backing_off <= next.messages_held);
      if (next[transitions('HalfOpen', 'Open')] > 0 && next.circuit !== 0) await load.ask('outage off');
      last = next;
    }

    // The broker and the service have counted for themselves.
    const end = await tripgate.scrapeUntil((m) => m.messages_held === 0);
    const { total } = await load.entity('q');
    const { dependency } = await load.result();
    assert.equal(end.messages_received_total, total.delivered);
    assert.equal(end.messages_handed_back_total, total.released ?? 0);
    assert.equal(end.settled('rescheduled'), total.completed - 6000);
    assert.equal(end['handler_calls_total{verdict="unavailable"}'], dependency.failed_calls);
    assert.equal(end.handler_duration_seconds_count, end.sum('handler_calls_total'));
    assert(end.message_age_seconds_count > 0 && end.settle_duration_seconds_count > 0);
    assert.equal(end[transitions('Closed', 'Open')], end[transitions('HalfOpen', 'Closed')]);
    assert.equal(end.sum('nimbus_circuit_breaker_transitions_total'),
      tripgate.logged(/^Circuit breaker is/).length);
    assert.equal(await tripgate.stop(), 0);
  });

  test('stay whole while an inline handler runs flat out, whose samples stand for all calls', { timeout: 120_000 }, async (t) => {
    const load = await loadgen(t, 'load', words('--plain --queue q --count 50k --size 16 --linger 1m'));
    const tripgate = await receiver(t, load.address, '--handler accept --prefetch 1000 --io epoll');
    let last;
    do {
      last = await tripgate.scrape();
      assert(last.messages_held <= 1008);
    } while (last.settled('completed') < 50_000);
    assert(Math.abs(last.handler_duration_seconds_count - 50_000) < 10_000, last.body);
    assert.match(last.body, /^tripgate_info\{version="[\d.]+",io_backend="epoll",/m);
    assert.doesNotMatch(last.body, /token_expiry/);
  });

  test('tell idle from stuck, and time what they say they time', async (t) => {
    const broker = await serve(t);
    let release;
    const released = new Promise((resolve) => (release = resolve));
    // Age is sampled once a millisecond, so the calls of the old messages must end later than the first.
    const service = await httpService(t, async () => sleep(5, await released));
    const tripgate = await receiver(t, broker.address, `--handler ${service.url} --concurrency 3 --prefetch 2`);
    const idle = await tripgate.scrapeUntil((m) => m.idle && m.token_expiry_timestamp_seconds);
    assert(idle.credit > 0 && idle.messages_held === 0);
    assert(Math.abs(idle.token_expiry_timestamp_seconds - Date.now() / 1000 - 3600) < 120);

    await send(t, broker, 10);
    const stuck = await tripgate.scrapeUntil((m) => m.messages_held === 5 && m.last_receive_age_seconds > 0.6);
    assert.deepEqual([stuck.idle, stuck.credit, stuck.messages_in_flight], [0, 0, 3]);
    assert.equal((await broker.entity('q')).locked, 5);
    await broker.ask('expire-locks q');
    release(200);
    const done = await tripgate.scrapeUntil((m) => m.idle && m.settled('completed') === 10);
    assert.equal(done.messages_lost_total, 5);
    assert.equal(done.locks_lost_total, 5);
    const over = (name) => done[`${name}_seconds_count`] - done[`${name}_seconds_bucket{le="0.25"}`];
    assert(over('handler_duration') >= 3 && over('message_age') >= 1, done.body);
  });

  test('count throttling by the handler and by the broker apart', async (t) => {
    const broker = await serve(t);
    const service = await httpService(t, () => ({ status: 429, headers: { 'Retry-After': 50 } }));
    const tripgate = await receiver(t, broker.address, `--handler ${service.url}`);
    await send(t, broker, 1);
    const alone = await tripgate.scrapeUntil((m) => m['messages_kept{reason="throttled"}'] === 1);
    assert.equal(alone.throttled, 0);
    await send(t, broker, 2);
    const throttled = await tripgate.scrapeUntil((m) => m.throttled && !m.idle && !m.messages_in_flight);
    assert.equal(throttled['handler_calls_total{verdict="throttled"}'], 3);
    assert.equal(throttled.broker_throttles_total, 0);
    await broker.ask('throttle 1m');
    await broker.ask('detach q');
    await tripgate.scrapeUntil((m) => m.broker_throttles_total > 0);
  });

  test('pass promtool, with labels bounded and escaped', { skip: withoutPrometheus() }, async (t) => {
    const broker = await serve(t);
    const service = await httpService(t, () => ({
      status: 400,
      headers: { 'Tripgate-Reason': `a"b\\c\t${service.calls.length}${'\xe9'.repeat(200)}` },
    }));
    const tripgate = await receiver(t, broker.address, `--handler ${service.url} ${CORES} --verdict 400=dead-letter`,
      { env: { TRIPGATE_ENDPOINT: 'x"} 1\\' } });
    await send(t, broker, 200);
    const scrape = await tripgate.scrapeUntil((m) => m.sum('dead_letters_total') === 200);
    assert.equal(scrape.body.match(/^tripgate_dead_letters_total/gm).length, 32);
    assert.equal(scrape['dead_letters_total{reason="(other)"}'], 200 - 31);
    assert.doesNotMatch(scrape.body, /reason=".{130}/m);
    const check = await run(t, prometheusProgram('promtool'), ['check', 'metrics'], { input: scrape.body });
    assert.equal(check.status, 0, check.tail);
  });

  for (const silence of ['1h', '1s']) {
    test(`show a link that has gone silent, until --link-silence ${silence} replaces it`, async (t) => {
      const broker = await serve(t);
      const tripgate = await receiver(t, broker.address, `--handler accept --link-silence ${silence}`);
      await send(t, broker, 1);
      await tripgate.scrapeUntil((m) => m.settled('completed') === 1);
      await broker.ask('silence q');
      await send(t, broker, 5);
      const quiet = await tripgate.scrapeUntil((m) => m.credit > 0 && m.last_receive_age_seconds > 0.5);
      if (silence === '1h') assert.equal(quiet.messages_received_total, 1);
      else await tripgate.scrapeUntil((m) => m.settled('completed') === 6);
    });
  }

  test('refuse a bad or taken address before any message is received', async (t) => {
    const broker = await serve(t);
    const env = { TRIPGATE_CONNECTION_STRING: broker.address };
    const refuses = async (address, status, text) => {
      const program = await run(t, 'tripgate', words(`run --source q --handler accept --metrics ${address}`), { env });
      assert.equal(program.status, status, program.tail);
      assert.match(program.stderr, text);
      assert.deepEqual(program.logged('connected'), []);
    };
    for (const address of ['9464', 'localhost', '127.0.0.1:70000', '::1:9464', 'http://127.0.0.1:9464']) {
      await refuses(address, 2, /--metrics takes HOST:PORT/);
    }
    await refuses(`127.0.0.1:${broker.port}`, 1, /--metrics: cannot listen on .*in use/);
  });

  test('serve on, past clients that are slow, malformed or many', async (t) => {
    const broker = await serve(t);
    const tripgate = await receiver(t, broker.address, '--handler accept');
    const connect = async (bytes) => {
      const socket = net.connect(tripgate.port, '127.0.0.1').on('error', () => {}).resume();
      t.after(() => socket.destroy());
      await once(socket, 'connect');
      socket.write(bytes);
      return socket;
    };
    const slow = [];
    for (let i = 0; i < 200; i++) slow.push(await connect('GET /metrics HTTP/1.1\r\nHost: '));
    for (const bytes of [randomBytes(4096), `GET /${'a'.repeat(100_000)}`, '\r\n\r\n\0\r\n\r\n',
      'POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\nx']) await connect(bytes);
    assert.equal(await tripgate.probe('/healthz'), 200);
    await tripgate.until(() => slow.filter(({ closed }) => !closed).length <= 64);
    assert(!slow.at(-1).closed, 'it waited for the slow clients to time out');

    await send(t, broker, 100);
    await tripgate.scrapeUntil((m) => m.settled('completed') === 100);
    assert.equal(await tripgate.probe('/pause'), 404);
    assert.equal((await request(tripgate.port, '/pause', 'POST')).status, 405);
    assert.equal((await request(tripgate.port, '/healthz?verbose', 'HEAD')).status, 200);
    assert.equal(await tripgate.stop(), 0);
  });
});

describe('readiness', { concurrency: 3 }, () => {
  for (const [entity, flags] of [['--queue', ''], ['--session-queue', '--sessions'], ['--plain --queue', '']]) {
    test(`follows the network, on ${entity}`, async (t) => {
      const broker = await serve(t, `${entity} q`);
      const relay = await tcpRelay(t, broker.port);
      const address = broker.address.replace(`:${broker.port}`, `:${relay.port}`);
      relay.down();
      const tripgate = await receiver(t, address, `--handler accept ${flags}`);
      for (let round = 0; round < 2; round++) {
        await tripgate.untilProbe('/readyz', 503);
        assert.equal(await tripgate.probe('/healthz'), 200);
        await tripgate.until(async () => (await tripgate.state()).broker.last_error);
        await relay.up();
        const { reconnects_total: reconnects } = await tripgate.scrapeUntil((m) => m.ready && m.idle);
        assert.equal(reconnects, round);
        assert.equal(await tripgate.probe('/readyz'), 200);
        relay.down();
      }
    });
  }

  test('ends when heartbeats do, though the connection stays up', async (t) => {
    const broker = await serve(t);
    const tripgate = await receiver(t, broker.address, '--handler accept --idle-timeout 1s');
    await tripgate.untilProbe('/readyz', 200);
    broker.signal('SIGSTOP');
    await tripgate.untilProbe('/readyz', 503);
    broker.signal('SIGCONT');
    await tripgate.untilProbe('/readyz', 200);
  });

  test('ends while the entity is disabled', async (t) => {
    const broker = await serve(t);
    const tripgate = await receiver(t, broker.address, '--handler accept');
    await send(t, broker, 1);
    await tripgate.scrapeUntil((m) => m.ready && m.settled('completed') === 1);
    await broker.ask('disable q');
    await tripgate.until(async () => /not attached/.test((await request(tripgate.port, '/readyz')).body));
    await broker.ask('enable q');
    await tripgate.untilProbe('/readyz', 200);
  });

  test('lasts while the circuit is open, even with no session held, and ends with a stop', async (t) => {
    const broker = await serve(t, '--session-queue q');
    const service = await httpService(t, ({ id }) => (id === 'hangs' ? new Promise(() => {}) : 503));
    const tripgate = await receiver(t, broker.address,
      `--handler ${service.url} --sessions --breaker-min-throughput 1`);
    await send(t, broker, 1, '--session', 'a', '--id', 'hangs');
    await tripgate.until(() => service.calls.length > 0);
    await send(t, broker, 1, '--session', 'b');
    await tripgate.scrapeUntil((m) => m.circuit === 1 && m.sessions_awaited === 0);
    assert.deepEqual([await tripgate.probe('/healthz'), await tripgate.probe('/readyz')], [200, 200]);
    tripgate.signal('SIGTERM');
    await tripgate.untilProbe('/readyz', 503);
    assert.equal(await tripgate.probe('/healthz'), 200);
  });
});

describe('Prometheus', { skip: withoutPrometheus(), concurrency: 2 }, () => {
  const rules = inTree('tools/deploy/monitoring/alerts.yml');

  async function prometheus(t, ports) {
    const folder = tempDir();
    const config = join(folder, 'prometheus.yml');
    writeFileSync(config, JSON.stringify({
      global: { scrape_interval: '200ms', evaluation_interval: '200ms' },
      rule_files: [rules],
      scrape_configs: [{ job_name: 'default/orders-tripgate', static_configs: [{ targets: ports.map((port) => `127.0.0.1:${port}`) }] }],
    }));
    const port = await freePort();
    const server = start(t, prometheusProgram('prometheus'), [
      `--config.file=${config}`, `--storage.tsdb.path=${folder}/data`, `--web.listen-address=127.0.0.1:${port}`,
    ]);
    await server.until(() => /ready to receive web requests/.test(server.stderr));
    const query = async (expression) => {
      const { body } = await request(port, `/api/v1/query?query=${encodeURIComponent(expression)}`);
      assert.equal(JSON.parse(body).status, 'success', `${expression}: ${body}`);
      return JSON.parse(body).data.result.map(({ value }) => Number(value[1]));
    };
    return (expression, condition = (values) => values.some(Number.isFinite)) =>
      server.until(async () => condition(await query(expression)), `a good result of ${expression}`);
  }

  test('passes the tests of the alert rules', async (t) => {
    const check = await run(t, prometheusProgram('promtool'), ['test', 'rules', rules.replace('.yml', '_test.yml')]);
    assert.equal(check.status, 0, check.tail);
  });

  test('has data for every query of the dashboard, and every metric of the rules', async (t) => {
    const load = await loadgen(t, 'load', words('--queue q --rate 50 --dependency 127.0.0.1:0'));
    const tripgate = await receiver(t, load.address, `--handler ${load.service}`);
    const until = await prometheus(t, [tripgate.port]);
    const { panels, templating } = JSON.parse(readFileSync(inTree('tools/deploy/monitoring/dashboard.json')));
    const queries = [
      ...panels.flatMap(({ targets }) => targets.map(({ expr }) => expr)),
      ...templating.list.flatMap(({ query }) => /^label_values\((.*), \w+\)$/.exec(query)?.[1] ?? []),
      ...new Set(readFileSync(rules, 'utf8').match(/\b(tripgate_\w+|nimbus_circuit_breaker_(state|transitions_total))/g)),
    ];
    assert(queries.length > 30);
    for (const query of queries) {
      await until(query.replace(/\$job|\$instance/g, '.+').replaceAll('$route', '.*').replaceAll('$__rate_interval', '1m'));
    }
  });

  test('keeps a scaler from growing a fleet whose circuits are open', { skip: withoutHelm() }, async (t) => {
    const { ScaledObject } = await render(t, EVERYTHING);
    const [working, held] = ['working', 'held'].map((trigger) => queryOf(ScaledObject, trigger));
    const broker = await serve(t);
    const service = await httpService(t, () => 503);
    const flags = `--handler ${service.url} --breaker-break 1h --breaker-first-break off --retry-delay 10ms`;
    const fleet = await Promise.all([0, 1, 2].map(() => receiver(t, broker.address, flags)));
    const until = await prometheus(t, fleet.map(({ port }) => port));
    await until('count(tripgate_ready == 1)', ([count]) => count === 3);
    for (const name of `${working} ${held}`.match(/tripgate_\w+/g)) await until(name);
    await until(working, ([pods]) => pods === 3);
    await until(held, ([messages]) => messages === 0);
    await send(t, broker, 500);
    await until('count(tripgate_circuit_state == 1)', ([count]) => count === 3);
    await until(working, ([pods]) => pods === 0);
    await until(held, ([messages]) => messages > 0);
    await until('ALERTS{alertname="TripgateCircuitOpened",alertstate="firing"}', (all) => all.length === 3);
    assert((await broker.entity('q')).active > 400);

    // Their breaks differ, so they will not come back together.
    const breaks = await Promise.all(fleet.map(async (each) => {
      const { circuit } = await each.state();
      return Math.round((circuit.next_probe_ms + circuit.opened.ago_ms) / 100);
    }));
    assert(new Set(breaks).size > 1, `${breaks}`);

    // One that does come back starts with one call, not with all of its slots.
    await fleet[0].command('pause');
    await fleet[0].command('reset');
    service.respond = () => new Promise(() => {});
    await fleet[0].command('resume');
    await until('sum(tripgate_messages_in_flight)', ([calls]) => calls === 1);
    await until('count(tripgate_circuit_state == 1)', ([count]) => count === 2);
    assert.equal((await fleet[0].scrape()).messages_in_flight, 1);
  });
});
