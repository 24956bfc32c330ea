// --health-url, against the bundled broker and Node's HTTP server.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import { httpService, start } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { metricsPort, request } from './harness/operations.mjs';

const COUNT = 200;

/** `state.health` and `state.messages` give the statuses that the service answers. */
async function setUp(t, state, ...flags) {
  if (!flags.includes('--breaker-break')) flags.push('--breaker-break', '100ms');
  const broker = await loadgen(t, 'load', ['--count', COUNT, '--queue', 'q']);
  const service = await httpService(t, ({ id }) => (id ? state.messages : state.health));
  const begin = () =>
    start(t, 'tripgate', [
      ...['run', '--connection-string', broker.address, '--source', 'q', '--cores', 2],
      ...['--handler', service.url, '--health-url', `${service.url}/health?key=s3cret`],
      ...['--retry-delay', '20ms', '--retry-max-delay', '50ms'],
      ...['--prefetch', 20, '--max-attempts', 2, ...flags],
    ]);
  const messages = () => service.calls.filter(({ id }) => id);
  const finish = async (tripgate) => {
    const { completed, balanced, max_delivery_count: charged } = await broker.result();
    assert.deepEqual([completed, balanced, charged], [COUNT, true, 0], tripgate.tail);
    assert.equal(await tripgate.stop(), 0);
    assert.doesNotMatch(tripgate.stderr, /s3cret/);
  };
  return { broker, service, begin, messages, finish };
}

test('the broker gets no credit until the handler is ready', async (t) => {
  const state = { health: new Promise(() => {}), messages: 200 };
  const flags = ['--health-timeout', '1s', '--log-level', 'debug', '--metrics', '127.0.0.1:0'];
  const { broker, service, begin, messages, finish } = await setUp(t, state, ...flags);
  service.down();
  const tripgate = begin();
  await tripgate.untilLogged(/Receiving waits.*refused/);
  await service.up();
  await tripgate.untilLogged(/Receiving waits.*--health-timeout/);
  state.health = 503;
  await tripgate.untilLogged(/Receiving waits.*answered 503/);
  const { credit, total } = await broker.entity('q');
  assert.deepEqual([credit, total.delivered, messages().length], [0, 0, 0]);
  assert.equal(service.calls[0].path, '/health?key=s3cret');
  const port = await metricsPort(tripgate);
  const scrape = async () => (await request(port, '/metrics')).body;
  assert.match(await scrape(), /^tripgate_awaiting_health 1$/m);
  state.health = 204;
  await tripgate.untilLogged('handler_ready');
  await tripgate.until(async () => /^tripgate_awaiting_health 0$/m.test(await scrape()));
  await finish(tripgate);
  assert.deepEqual(tripgate.logged('circuit_open'), []);
});

test('it probes a half-open circuit, and no message is spent while it fails', async (t) => {
  const state = { health: 200, messages: 503 };
  const { service, begin, messages, finish } = await setUp(t, state, '--log-level', 'debug');
  const { respond } = service;
  service.respond = (call) => {
    if (call.id) state.health = state.messages;
    return respond(call);
  };
  const tripgate = begin();
  await tripgate.untilLogged('health_check_failed', 2);
  const spent = messages().length;
  await tripgate.untilLogged(/is open.*probe failed/, 6);
  assert.equal(messages().length, spent);

  const mended = service.calls.length;
  state.health = state.messages = 200;
  await finish(tripgate);
  const passes = service.calls.slice(mended).filter(({ status }) => status === 200);
  assert.equal(passes.findIndex(({ id }) => id), 3);
  assert.equal(tripgate.logged('circuit_closed').length, 1);
});

test('one that passes through an outage dead-letters nothing, and loses its say', async (t) => {
  const state = { health: 200, messages: 500 };
  const { begin, finish } = await setUp(t, state, '--log-level', 'debug');
  const tripgate = begin();
  await tripgate.untilLogged(/is open.*probe failed/, 4);
  assert.equal(tripgate.logged('circuit_closed').length, 1);
  state.messages = 200;
  await finish(tripgate);
});

const BREAK_OF_AN_HOUR = ['--breaker-break', '1h', '--breaker-first-break', 'off'];

test('a turn from failing to passing ends a break, and passing all along does not', async (t) => {
  const state = { health: 200, messages: 503 };
  const { service, begin, messages, finish } = await setUp(t, state, ...BREAK_OF_AN_HOUR, '--log-level', 'debug');
  const checks = (status) => service.calls.filter((call) => !call.id && call.status === status).length;
  const began = performance.now();
  const tripgate = begin();
  await tripgate.untilLogged('circuit_open');
  await tripgate.until(() => checks(200) >= 3, 'the gate and two checks in the break');
  const spent = messages().length;
  state.health = 503;
  await tripgate.until(() => checks(503) >= 1, 'a failed check');
  assert.deepEqual([tripgate.logged('circuit_half_open'), messages().length], [[], spent]);
  assert(checks(200) <= 3 + (performance.now() - began) / 1000, `${checks(200)} checks`);

  state.health = state.messages = 200;
  await finish(tripgate);
  assert.match(tripgate.logged('circuit_half_open')[0].message, /health URL passes again/);
});

test('a check that hangs in a break does not hold up the probe after it', async (t) => {
  const state = { health: 200, messages: 503 };
  const { service, begin, finish } = await setUp(t, state, '--health-timeout', '1h', '--breaker-break', '1s');
  const { respond } = service;
  let checks = 0;
  service.respond = (call) => {
    if (call.id || ++checks !== 2) return respond(call);
    state.messages = 200;
    return new Promise(() => {});
  };
  await finish(begin());
});
