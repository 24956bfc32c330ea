// tripgate-loadgen against clients that others wrote: rhea, the Service Bus SDK and Node's HTTP.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import net from 'node:net';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { ServiceBusClient } from '@azure/service-bus';
import rhea from 'rhea';

import { certificates, run, start, tempDir, waitFor } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';

const words = (text) => text.split(' ').filter(Boolean);
const begin = (t, line) => loadgen(t, words(line)[0], words(line).slice(1));
const load = (t, flags) => begin(t, `load --linger 0 ${flags}`);
const KEY = { username: 'RootManageSharedAccessKey', password: 'SAS_KEY_VALUE' };

function connect(t, { port }, options = {}) {
  const connection = rhea
    .create_container()
    .connect({ host: '127.0.0.1', port, username: 'anonymous', reconnect: false, ...options });
  for (const event of ['disconnected', 'error', 'connection_error']) connection.on(event, () => {});
  t.after(() => connection.socket.destroy(new Error('the test is over')));
  return connection;
}

function receive(connection, source, handle) {
  const receiver = connection.open_receiver({ source, autoaccept: false, credit_window: 200 });
  return receiver.on('message', ({ message, delivery }) => handle(message, delivery));
}

function sdk(t, broker) {
  const client = new ServiceBusClient(broker.address, { retryOptions: { maxRetries: 0 } });
  t.after(() => client.close());
  return client;
}

/** The reply's status, or the code of the error. */
function call(url, headers = {}, options = {}) {
  return new Promise((resolve) => {
    const request = http.request(url, { method: 'POST', headers, agent: false, ...options });
    request.on('response', (reply) => reply.resume().on('end', () => resolve(reply.statusCode)));
    request.on('error', (error) => resolve(error.code)).end('body');
  });
}

async function assertEnds(broker, status, expected) {
  const result = await broker.result();
  assert.deepEqual(result, { ...result, ...expected });
  assert.equal(await broker.exited(), status, broker.tail);
  return result;
}

test('a bad flag or value exits 2 and is named', async (t) => {
  for (const [line, message] of [
    ['', /give a command/],
    ['lode', /"lode" is no command/],
    ['serve --colour', /unknown option --colour/],
    ['serve --Lock_Durration 1s', /did you mean --lock-duration/],
    ['serve --count 5', /--count does not apply to this command/],
    ['serve orders', /unexpected argument/],
    ['serve --queue --plain', /--queue needs a value/],
    ['serve --plain=maybe', /--plain: .* neither on nor off/],
    ['load --rate 0', /--rate: .* leave it out for no limit/],
    ['serve --latency 2', /--latency: .*"2"/],
    ['serve --link-idle soon', /--link-idle: .*"soon"/],
    ['serve --listen 127.0.0.1:65536', /--listen: .* is not HOST:PORT/],
    ['serve --listen 0.0.0.0:0', /--listen: 0.0.0.0 is not loopback/],
    ['serve --subscription audit', /--subscription: "audit" is not TOPIC\/SUBSCRIPTION/],
    ['serve --listen 127.0.0.1:0 --queue a --session-queue A', /--session-queue: /],
    ['serve --plain --session-queue q', /--session-queue: a --plain broker has no sessions/],
    ['serve --key hunter2', /^(?!.*hunter2).*--key: give a name and a secret/],
    ['serve --key-file key.pem', /--key-file: it needs --cert-file/],
    ['serve --lock-duration 1s', /--lock-duration .* add a --queue/],
    ['load --count 0', /--count: use 1 to 1000000000/],
    ['load --outage 1s+1s=500', /--outage: it needs --dependency/],
    ['dependency --outage 1s+1s=down', /--outage: "down" is no fault/],
  ]) {
    const { status, stdout, stderr } = await run(t, 'tripgate-loadgen', words(line));
    assert.deepEqual([line, status, stdout], [line, 2, '']);
    assert.match(stderr, message);
  }
});

test('the manual names only real flags', async (t) => {
  const flagsIn = (text) => new Set(text.match(/--[a-z][a-z-]+/g));
  const manual = flagsIn(readFileSync(new URL('../../docs/loadgen.md', import.meta.url), 'utf8'));
  const help = (await run(t, 'tripgate-loadgen', ['load', '--help'])).stdout;
  assert.deepEqual([...manual].filter((flag) => !flagsIn(help).has(flag)), []);
});

test('a port in use exits 1', async (t) => {
  const { port } = await begin(t, 'serve');
  const { status, stderr } = await run(t, 'tripgate-loadgen', ['serve', `--listen=127.0.0.1:${port}`]);
  assert.equal(status, 1);
  assert.match(stderr, /in use/);
});

test('the SDK uses the printed connection string; commands show and disturb the broker', async (t) => {
  const broker = await begin(t, 'serve --queue q --subscription t/s --clock-skew -10m');
  const client = sdk(t, broker);
  await client.createSender('t').sendMessages({ body: 'fan-out' });
  await client.createSender('q').sendMessages({ messageId: 'a', body: Buffer.from('abc') });
  const receiver = client.createReceiver('q', { maxAutoLockRenewalDurationInMs: 0 });
  const [message] = await receiver.receiveMessages(1);
  assert(Math.abs(Date.now() - message.enqueuedTimeUtc - 600_000) < 120_000);
  assert.equal((await broker.entity('q')).locked, 1);

  assert.deepEqual(await broker.ask('  Expire-Locks Q\r'), { ok: true });
  await assert.rejects(receiver.completeMessage(message), { code: 'MessageLockLost' });
  const [stored] = (await broker.ask('peek q')).messages;
  assert.deepEqual(stored, { ...stored, id: 'a', delivery_count: 1, state: 'active', body_size: 3 });
  await broker.ask('disable q');
  await assert.rejects(client.createSender('q').sendMessages({ body: 'x' }), /disabled/i);
  for (const [line, error] of [
    ['explode', /unknown command/],
    ['detach', /usage: detach ENTITY/],
    ['peek nothing', /no entity "nothing"/],
    ['throttle 5', /"5"/],
    ['outage 500', /no dependency/],
    ['x'.repeat(10_000), /4096 bytes/],
  ]) {
    assert.match((await broker.ask(line)).error, error);
  }

  await client.close();
  assert.equal(await broker.stop(), 0);
  const { entities } = JSON.parse(broker.stdout.trim().split('\n').pop());
  assert.equal(entities['t/Subscriptions/s'].active, 1);
  assert.equal(entities.q.total.lock_expired, 1);
});

test('TLS demands the password and the client certificate that were asked for', async (t) => {
  const { ca, server, client } = certificates();
  const broker = await begin(t, `serve --plain --user me:p@ss:w --cert-file ${server.certFile} \
    --key-file ${server.keyFile} --client-ca-file ${ca.certFile}`);
  assert.equal(broker.address, `amqps://me:p%40ss%3Aw@127.0.0.1:${broker.port}`);
  const good = { transport: 'tls', servername: 'localhost', ca: ca.cert, cert: client.cert,
    key: client.key, username: 'me', password: 'p@ss:w' };
  const opens = (options) =>
    new Promise((resolve) => {
      const connection = connect(t, broker, { ...good, ...options });
      connection.on('connection_open', () => resolve(true)).on('disconnected', () => resolve(false));
    });
  assert(await opens({}));
  assert(!(await opens({ password: 'wrong' })));
  assert(!(await opens({ cert: undefined, key: undefined })));
});

const hasIpv6 = Object.values(networkInterfaces()).flat().some(({ address }) => address === '::1');

test('latency delays each round trip, and the trace holds both directions', async (t) => {
  const [host, shown] = hasIpv6 ? ['::1', '[::1]'] : ['127.0.0.1', '127.0.0.1'];
  const trace = join(tempDir(), 'trace.jsonl');
  const broker = await begin(t, `serve --plain --listen ${shown}:0 --latency 60ms --trace ${trace}`);
  assert.equal(broker.address, `amqp://${shown}:${broker.port}`);
  const sender = connect(t, broker, { host }).open_sender('made-on-demand');
  await once(sender, 'sendable');
  const sentAt = performance.now();
  sender.send({ body: 'traced' });
  await once(sender, 'accepted');
  assert(performance.now() - sentAt >= 59);

  assert.equal(await broker.stop(), 0);
  const records = readFileSync(trace, 'utf8').trim().split('\n').map((line) => JSON.parse(line));
  for (const { connection, frame } of records) {
    assert.deepEqual([connection, parseInt(frame.slice(0, 8), 16)], [1, frame.length / 2]);
  }
  const transfer = records.findIndex(({ frame }) => Buffer.from(frame, 'hex').includes('traced'));
  assert.equal(records[transfer].direction, 'in');
  assert.equal(records[transfer + 1].direction, 'out');
});

for (const io of ['auto', 'epoll']) {
  test(`a faithful client balances the ledger, with --io ${io}`, async (t) => {
    const broker = await begin(t, `load --io ${io} --plain --count 3k --size 5KiB --sessions 7 \
      --properties 2 --linger 10m`);
    const connection = connect(t, broker);
    const seen = [];
    receive(connection, 'load', (message, delivery) => {
      seen.push(message);
      delivery.accept();
    });
    await broker.result();
    connection.close();
    await assertEnds(broker, 0, { balanced: true, completed: 3000, redeliveries: 0, duplicates: 0 });

    assert.equal(new Set(seen.map(({ message_id: id }) => id)).size, 3000);
    const { message_id: id, group_id: group, body, application_properties: properties } = seen[1234];
    assert.deepEqual([id, group, body.content.length], ['m-0000001234', 's-000002', 5120]);
    assert.deepEqual(Object.keys(properties), ['property-1', 'property-2', 'sent-us']);
  });
}

test('a client that stalls at a fixed rate is charged for every message that waited', async (t) => {
  const broker = await load(t, '--plain --count 400 --rate 2000');
  const receiver = connect(t, broker).open_receiver({ source: 'load', credit_window: 0 });
  receiver.add_credit(1);
  await once(receiver, 'message');
  await sleep(500);
  receiver.add_credit(399);
  const { latency_us: latency } = await assertEnds(broker, 0, { completed: 400 });
  assert(latency.p50 >= 390_000, `p50 is ${latency.p50}`);
});

test('the rate is never passed', async (t) => {
  const broker = await load(t, '--plain --count 301 --rate 1000 --progress 50ms');
  receive(connect(t, broker), 'load', (message, delivery) => delivery.accept());
  assert((await assertEnds(broker, 0, { completed: 301 })).seconds >= 0.3);
  assert.match(broker.stderr, /^load: .* of 301 done/m);
});

test('a run that times out with messages queued exits 3', async (t) => {
  const args = words('load --listen 127.0.0.1:0 --count 9 --timeout 50ms');
  const { status, stdout } = await run(t, 'tripgate-loadgen', args);
  assert.equal(status, 3);
  assert.match(stdout, /still queued +9\n[^]*UNFINISHED/);
});

test('rejecting healthy messages unbalances the ledger', async (t) => {
  for (const [flags, status, expected] of [
    ['--poison 20', 0, { dead_lettered: 20, healthy_dead_lettered: 0 }],
    ['--poison 2 --poison-every 10', 1, { dead_lettered: 20, healthy_dead_lettered: 16 }],
    ['--poison 20 --drop-dead-letters', 1, { lost: 20 }],
  ]) {
    const broker = await load(t, `--plain --count 20 ${flags}`);
    receive(connect(t, broker), 'load', (message, delivery) => delivery.reject());
    await assertEnds(broker, status, expected);
  }
});

test('completing a message that the service did not handle unbalances the ledger', async (t) => {
  const broker = await load(t, '--plain --count 10 --poison 1 --dependency 127.0.0.1:0');
  receive(connect(t, broker), 'load', async (message, delivery) => {
    const headers = { 'tripgate-message-id': message.message_id };
    if (message.application_properties.poison) headers['Tripgate-Property-poison'] = 'true';
    if (!message.message_id.endsWith('7')) await call(broker.service, headers);
    delivery.accept();
  });
  const dependency = { calls: 9, failed_calls: 1 };
  await assertEnds(broker, 1, { completed: 8, lost: 2, unhandled: 2, dependency });
});

test('sessions balance in order, and not out of it', async (t) => {
  for (const reversed of [false, true]) {
    const broker = await begin(t, 'load --subscription t/s --sessions 3 --count 12 --linger 10m');
    const client = sdk(t, broker);
    for (let session = 0; session < 3; session++) {
      const receiver = await client.acceptNextSession('t', 's');
      const messages = [];
      while (messages.length < 4) messages.push(...(await receiver.receiveMessages(1)));
      if (reversed && session === 1) messages.reverse();
      for (const message of messages) await receiver.completeMessage(message);
      await receiver.close();
    }
    await client.close();
    await assertEnds(broker, Number(reversed), { completed: 12, order_violations: reversed ? 3 : 0 });
  }
});

test('retry copies are followed, and one that duplicate detection drops is lost', async (t) => {
  const broker = await load(t, '--count 3 --duplicate-window 1m --dead-letter-address dead --poison 1');
  const connection = connect(t, broker, KEY);
  const senders = { load: connection.open_sender('load'), dead: connection.open_sender('dead') };
  await Promise.all(Object.values(senders).map((sender) => once(sender, 'sendable')));
  const copy = (address, original, properties = {}) => {
    senders[address].send({
      message_id: 'the same for all',
      message_annotations: { 'x-opt-scheduled-enqueue-time': new Date(Date.now() + 100) },
      application_properties: { 'tripgate-original-id': original.message_id, ...properties },
      body: original.body,
    });
    return once(senders[address], 'accepted');
  };
  let turn = Promise.resolve();
  receive(connection, 'load', (message, delivery) => {
    turn = turn.then(async () => {
      const { poison, 'tripgate-original-id': isCopy } = message.application_properties;
      if (poison) await copy('dead', message, { DeadLetterReason: 'Unfit' });
      else if (!isCopy) await copy('load', message);
      delivery.accept();
    });
  });
  const expected = { completed: 1, retry_copies: 1, lost: 1, dead_letter_reasons: { Unfit: 1 } };
  await assertEnds(broker, 1, expected);
});

test('tripgate takes a load over WebSocket, through an outage timed from its start', async (t) => {
  const broker = await begin(t, `load --websocket --count 200 --dependency 127.0.0.1:0 \
    --outage 0+1s=503 --linger 10m`);
  const args = words(`run --source load --websocket --handler ${broker.service} --prefetch 50 \
    --retry-delay 20ms --breaker-break 100ms`);
  const receiver = start(t, 'tripgate', args, { env: { TRIPGATE_CONNECTION_STRING: broker.address } });
  await broker.result();
  assert.equal(await receiver.stop(), 0);
  const { dependency, seconds } = await assertEnds(broker, 0, { completed: 200, duplicates: 0 });
  assert(seconds >= 1);
  assert.equal(dependency.calls - dependency.failed_calls, 200);
});

test('the service keeps connections alive, and fails in each way', async (t) => {
  const dependency = await begin(t, 'dependency');
  const { service, port } = dependency;
  const socket = net.connect(port, '127.0.0.1').setEncoding('utf8');
  const post = 'POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n';
  socket.write(`${post}\r\n1\r\na\r\n0\r\n\r\n${post}Tripgate-Property-Poison: 1\r\n\r\n0\r\n\r\n?\r\n`);
  const replies = (await socket.toArray()).join('');
  assert.deepEqual(replies.match(/(?<=HTTP\/1.1 )\d+/g), ['200', '500', '400']);

  for (const [fault, expected] of [
    ['404', 404], ['429', 429], ['refuse', 'ECONNREFUSED'], ['off', 200],
  ]) {
    await dependency.ask(`outage ${fault}`);
    assert.equal(await call(service), expected);
  }
  await dependency.ask('outage reset');
  const cut = net.connect(port, '127.0.0.1');
  cut.write('GET / HTTP/1.1\r\n\r\n');
  await assert.rejects(cut.toArray(), { code: 'ECONNRESET' });
  await dependency.ask('outage hang');
  const hung = call(service);
  await waitFor(async () => (await dependency.ask('stats')).dependency.calls === 7);
  await dependency.ask('outage off');
  assert.equal(await hung, 'ECONNRESET');

  assert.equal(await dependency.stop('SIGINT'), 0);
  assert(dependency.stdout.endsWith('{"dependency":{"calls":7,"failed_calls":5}}\n'));
});

test('scripted outages come round again, and calls take the service time', async (t) => {
  const { service } = await begin(t, 'dependency --outage 0+100ms/200ms=503 --service-time 15ms');
  for (const status of [503, 200, 503]) await waitFor(async () => (await call(service)) === status);
  const calledAt = performance.now();
  await call(service);
  assert(performance.now() - calledAt >= 14);
});
