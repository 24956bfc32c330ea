// Many routes in one process: the file, what they share and what they do not, and reloads.
import assert from 'node:assert/strict';
import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { httpService, run, start, tcpRelay, tempDir } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { metricsPort, prometheusProgram, request, withoutPrometheus, words } from './harness/operations.mjs';

const serve = (t, flags) => loadgen(t, 'serve', words(flags));

function save(path, text) {
  writeFileSync(`${path}.new`, text);
  renameSync(`${path}.new`, path);
}

/** Runs a file, whose text is JSON, which is YAML too. `write(routes, top)` replaces it. */
async function estate(t, broker, routes, top = {}) {
  const folder = tempDir();
  const [file, socket] = [join(folder, 'routes.yaml'), join(folder, 'control')];
  const base = { 'connection-string': broker.address, metrics: '127.0.0.1:0', control: socket, ...top };
  const write = (all, more) => save(file, JSON.stringify({ ...base, ...more, routes: all }, null, 2));
  write(routes);
  const self = start(t, 'tripgate', ['run', '--config', file]);
  const port = await metricsPort(self);
  const attempt = (line) => run(t, 'tripgate', [...words(line), '--config', file]);
  const state = async (name) => JSON.parse((await request(socket, `/routes/${name}/status`)).body);
  return Object.assign(self, {
    file, socket, port, write, attempt, state,
    async command(line) {
      const command = await attempt(line);
      assert.equal(command.status, 0, command.tail);
      return command.stdout;
    },
    untilState: (name, condition) => self.until(async () => {
      const { status, body } = await request(socket, `/routes/${name}/status`);
      return status === 200 && condition(JSON.parse(body));
    }, `${name}: ${condition}`),
    reload: () => request(socket, '/reload', 'POST'),
  });
}

const completed = (count) => (state) => state.messages.completed === count;

describe('routes', { concurrency: 3 }, () => {
  test('sessions, queues and another broker run side by side, and one broker gets one connection', async (t) => {
    const [bus, plain] = await Promise.all([serve(t, '--queue a --queue b --session-queue s'), serve(t, '--plain --queue p')]);
    const relay = await tcpRelay(t, bus.port);
    const service = await httpService(t);
    const tripgate = await estate(t, { address: bus.address.replace(bus.port, relay.port) }, {
      pair: { source: ['a', 'b'], handler: `${service.url}/pair` },
      ordered: { source: 's', sessions: true, handler: `${service.url}/ordered` },
      other: { url: plain.address, source: 'p', handler: 'exec:echo hello', 'dead-letter': 'reject' },
    }, { cores: 1 });
    await tripgate.until(async () => (await request(tripgate.port, '/readyz')).status === 200);
    assert.equal(relay.connections, 1);
    await tripgate.command('send --route pair --to a --body x --count 3');
    await tripgate.command('send --route pair --source b --body x --count 4');
    await tripgate.command('send --route ordered --session one --body x --count 5');
    await tripgate.command('send --route other --body x --count 6');
    for (const [name, count] of [['pair', 7], ['ordered', 5], ['other', 6]]) await tripgate.untilState(name, completed(count));
    assert.deepEqual(['pair', 'ordered'].map((name) => service.calls.filter(({ path }) => path.endsWith(name)).length), [7, 5]);

    assert.match(await tripgate.command('status'), /^3 routes: .*\n +ROUTE +STATE.*\n +ordered +\w+ +5 +5 .*\n +other +idle +6 +6 /);
    assert.match(await tripgate.command('status --route PAIR'), /^pair: idle[^]*Sources +a: 3 received.*\n +b: 4 received/);
    const { body } = await request(tripgate.port, '/metrics');
    assert.match(body, /^tripgate_messages_received_total\{route="other"\} 6$/m);
    assert.match(body, /^tripgate_source_outcomes_total\{route="pair",source="b",outcome="completed"\} 4$/m);
    if (!withoutPrometheus()) {
      const judged = await run(t, prometheusProgram('promtool'), ['check', 'metrics'], { input: body });
      assert.equal(judged.status, 0, judged.tail);
    }
    assert.match(await tripgate.command('check'), /route +pair:[^]*route +ordered:[^]*route +other:/);
    assert.match((await tripgate.attempt('dlq purge --yes')).stderr, /several routes: name one with --route/);
    assert.equal(await tripgate.stop(), 0);
    assert.deepEqual(tripgate.logged('stopped').map(({ route }) => route), ['pair', 'ordered', 'other']);
    assert.equal(tripgate.logged('handler_output')[0].route, 'other');
  });

  test('an outage, a hang and a missing queue each stay within their route', async (t) => {
    const broker = await serve(t, '--queue well --queue down --queue hung');
    const service = await httpService(t, ({ path }) => (path.endsWith('hung') ? new Promise(() => {}) : path.endsWith('down') ? 503 : 200));
    const routes = Object.fromEntries(words('well down hung missing').map((name) => [name, { source: name, handler: `${service.url}/${name}` }]));
    const tripgate = await estate(t, broker, routes, { cores: 1, 'breaker-first-break': 'off', 'breaker-break': '1h' });
    const trace = '0af7651916cd43dd8448eb211c80319c';
    await tripgate.command(`send --route down --body x --count 50 --id m --session s --property traceparent=00-${trace}-b7ad6b7169203331-01`);
    await tripgate.command('send --route hung --body x --count 50');
    await tripgate.untilState('down', ({ state }) => state === 'open');
    await tripgate.untilState('hung', ({ messages }) => messages.in_flight === 8);
    assert.equal((await tripgate.untilLogged('source_refused')).route, 'missing');
    await tripgate.command('send --route well --body x --count 200');
    await tripgate.untilState('well', completed(200));

    const failed = await tripgate.untilLogged('message_failed');
    assert.deepEqual([failed.route, failed.source, failed.session_id, failed.trace_id], ['down', 'down', 's', trace]);
    assert.match(failed.message_id, /^m-\d+$/);
    const { body } = await request(tripgate.port, '/metrics');
    assert.match(body, /^tripgate_circuit_state\{route="down"\} 1\n[^]*^tripgate_circuit_state\{route="well"\} 0$/m);
    assert.equal((await request(tripgate.port, '/readyz')).body, 'missing: a source is not attached\n');
    assert.equal((await request(tripgate.port, '/readyz/well')).status, 200);
    assert.match(await tripgate.command('status'), /down +open .* ago: Http503[^]*missing +disconnected .* ago: cannot receive from missing/);
    assert.match(await tripgate.command('held'), /^ROUTE +ID[^]*\nhung +\S+ .*running/);

    assert.match(await tripgate.command('pause --route well'), /^well: paused/);
    assert.equal((await tripgate.state('hung')).paused, false);
    assert.match(await tripgate.command('concurrency 12 --route hung'), /concurrency 12/);
    for (const line of ['concurrency 3', 'give-up --all']) assert.match((await tripgate.attempt(line)).stderr, /4 routes: name one with --route/);
    const unknown = await run(t, 'tripgate', words(`reset --route nope --control ${tripgate.socket}`));
    assert.equal(unknown.status, 2);
    assert.match(unknown.stderr, /no route nope; the routes are down, hung, missing, well/);
  });

  test('when the broker refuses every route, the run fails', async (t) => {
    const broker = await serve(t, '--queue q');
    const tripgate = await estate(t, broker, { a: { source: 'x' }, b: { source: 'y' } }, { handler: 'accept' });
    assert.equal(await tripgate.exited(), 1);
    assert.match(tripgate.stderr, /tripgate: no route can start\. Route [ab]: cannot receive from [xy]/);
  });

  test('a reload adds, changes and removes, and a bad file changes nothing', async (t) => {
    const broker = await serve(t, '--queue a --queue b --queue c');
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const service = await httpService(t, ({ path }) => (path.endsWith('old') ? released : 200));
    const route = (source, path) => ({ source, handler: `${service.url}/${path}` });
    const tripgate = await estate(t, broker, { a: route('a', 'old'), b: route('b', 'b') });
    await tripgate.command('send --route a --body x --count 20');
    await tripgate.until(() => service.calls.length === 8);

    for (const [routes, top, why] of [
      [{ a: { ...route('a', 'new'), concurency: 2 } }, {}, /routes\.yaml:9: unknown option concurency; did you mean concurrency\?/],
      [{ a: route('a', 'new'), c: { handler: 'accept' } }, {}, /routes\.yaml:10: route c: --source is required/],
      [{ a: { ...route('a', 'new'), inbox: `sqlite:${join(tempDir(), 'missing', 'inbox')}` } }, {}, /routes\.yaml:6: route a: .*inbox/],
      [{ a: route('a', 'new') }, { cores: 1 }, /cores is for the whole process, and changes only with a restart/],
    ]) {
      tripgate.write(routes, top);
      const refused = await run(t, 'tripgate', ['reload', '--control', tripgate.socket]);
      assert.equal(refused.status, 2);
      assert.match(refused.stderr, why);
    }
    assert.match((await request(tripgate.port, '/metrics')).body, /^tripgate_reload_failed 1$/m);
    assert.deepEqual(tripgate.logged('stopping'), []);

    tripgate.write({ a: route('a', 'new'), c: route('c', 'c') });
    tripgate.signal('SIGHUP');
    assert.equal((await tripgate.untilLogged('reloaded')).message, 'Reloaded: 1 added, 1 changed, 1 removed, 0 unchanged');
    await tripgate.command('send --route c --body x');
    await tripgate.untilState('c', completed(1));
    await tripgate.until(async () => (await request(tripgate.socket, '/routes/b/status')).status === 400);
    assert.equal((await tripgate.state('a')).state, 'stopping');
    assert.equal(service.calls.length, 9, 'the new route waits for the calls of the old');
    release(200);
    await tripgate.until(() => service.calls.length === 21);
    assert.equal(new Set(service.calls.map(({ id }) => id)).size, 21);
    assert.equal(service.calls.filter(({ path }) => path.endsWith('new')).length, 12);

    await tripgate.command('pause --route c');
    tripgate.write({ a: route('a', 'new'), c: route('c', 'again') });
    assert.equal(await tripgate.command('reload'), 'Reloaded: 0 added, 1 changed, 0 removed, 1 unchanged\n');
    await tripgate.untilState('c', ({ state, messages }) => state === 'paused' && messages.received === 0);
    assert.equal(await tripgate.stop(), 0);
  });

  test('100 reloads under load do not touch an unchanged route, and lose nothing of the others', async (t) => {
    const broker = await serve(t, '--queue steady --queue changing --queue fleeting');
    const service = await httpService(t);
    const inbox = `sqlite:${join(tempDir(), 'inbox')}`;
    const routesAt = (turn) => ({
      steady: { source: 'steady', handler: `${service.url}/steady`, concurrency: 16, prefetch: 16 },
      changing: { source: 'changing', handler: `${service.url}/changing`, concurrency: 20 - (turn % 20), inbox },
      ...(turn % 2 === 0 && { fleeting: { source: 'fleeting', handler: 'worker:cat >/dev/null', workers: 1, 'broker-timeout': `${60 + turn}s` } }),
    });
    const tripgate = await estate(t, broker, routesAt(0));
    const seen = (name) => service.calls.filter(({ path }) => path.endsWith(name));
    // Calls are answered a few for each reload, so both routes hold messages throughout.
    const waiting = [];
    service.respond = () => new Promise((resolve) => waiting.push(resolve));
    const answer = () => waiting.splice(0).forEach((resolve) => resolve(200));
    for (const name of ['steady', 'changing']) await tripgate.command(`send --route ${name} --body x --count 2000`);
    for (let turn = 1; turn <= 100; turn++) {
      await tripgate.until(() => waiting.length > 0);
      tripgate.write(routesAt(turn));
      assert.equal(JSON.parse((await tripgate.reload()).body).unchanged, 1);
      answer();
    }
    assert(seen('steady').length < 2000);
    service.respond = () => 200;
    answer();
    await tripgate.untilState('steady', completed(2000));
    await tripgate.until(() => new Set(seen('changing').map(({ id }) => id)).size === 2000);
    assert.deepEqual([seen('steady').length, seen('changing').length], [2000, 2000]);
    assert.deepEqual([...new Set(seen('steady').map(({ headers }) => headers['tripgate-delivery-count']))], ['1']);
    const { messages, broker: { reconnects } } = await tripgate.state('steady');
    assert.deepEqual([messages.received, messages.handed_back, messages.lost, reconnects], [2000, 0, 0, 0]);
    assert.equal(await tripgate.stop(), 0);
  });

  test("the manual's file is valid", async (t) => {
    const file = join(tempDir(), 'routes.yaml');
    writeFileSync(file, /^```yaml\n(.*?)^```/ms.exec(readFileSync(new URL('../../docs/routes.md', import.meta.url), 'utf8'))[1]);
    const env = { TRIPGATE_CONNECTION_STRING: 'Endpoint=sb://localhost;SharedAccessKeyName=a;SharedAccessKey=b' };
    const check = await run(t, 'tripgate', ['check', '--offline', '--config', file], { env });
    assert.equal(check.status, 0, check.tail);
  });

  test('check --offline gives the line and the key, with no broker', async (t) => {
    const file = join(tempDir(), 'routes.yaml');
    const check = (text, ...flags) => {
      writeFileSync(file, `url: amqp://127.0.0.1:1\nhandler: accept\nroutes:\n  a:\n    source: q\n${text}`);
      return run(t, 'tripgate', ['check', '--offline', '--config', file, ...flags]);
    };
    assert.equal((await check('', '--concurrency', '3')).stdout, 'ok       route        a: its settings are valid\n');
    for (const [text, why] of [
      ['    prefetch: lots\n', /routes\.yaml:6: prefetch: /],
      ['    sessions: true\n', /routes\.yaml:4: route a: --sessions needs Service Bus/],
    ]) {
      const refused = await check(text);
      assert.equal(refused.status, 2);
      assert.match(refused.stderr, why);
    }
  });
});
