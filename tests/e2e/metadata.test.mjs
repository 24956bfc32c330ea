// What each kind of handler is told about a message.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'node:test';

import rhea from 'rhea';

import { httpService, run, start, tempDir } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { receiver, stopCleanly } from './harness/rhea.mjs';

const PARENT = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
const WHOLE = {
  message_id: 'm',
  to: 'sales',
  reply_to: 'answers',
  reply_to_group_id: 'r1',
  group_id: 's1',
  user_id: Buffer.from('ann'),
  delivery_count: 2,
  ttl: 60_000,
  creation_time: new Date('2024-02-29T23:59:58.007Z'),
  message_annotations: {
    'x-opt-sequence-number': rhea.types.wrap_long(Buffer.from('0033000000000001', 'hex')),
    'x-opt-enqueued-time': new Date('2024-02-29T23:59:59.120Z'),
    'x-opt-locked-until': new Date(),
    'x-opt-partition-key': 's1',
    'x-tenant': 'north',
  },
};
const FACTS = {
  session_id: 's1',
  to: 'sales',
  reply_to: 'answers',
  reply_session_id: 'r1',
  user_id: 'ann',
  partition_key: 's1',
  sequence_number: '14355223812243457',
  delivery_count: 3,
  created_at: '2024-02-29T23:59:58.007Z',
  enqueued_at: '2024-02-29T23:59:59.120Z',
  expires_at: '2024-03-01T00:00:59.120Z',
};
const headerOf = (name) => `tripgate-${name.replaceAll('_', '-')}`;
const ownHeaders = ({ headers }, prefix = 'tripgate-') =>
  Object.fromEntries(Object.entries(headers).filter(([name]) => name.startsWith(prefix)));

test('an HTTP service sees the whole message', async (t) => {
  const service = await httpService(t);
  const { settle } = await receiver(t, 'epoll', service.url);
  assert.equal(await settle(WHOLE), 'accepted');
  assert.deepEqual(ownHeaders(service.calls[0]), {
    'tripgate-attempt': '1',
    'tripgate-source': 'orders',
    'tripgate-message-id': 'm',
    'tripgate-property-x-tenant': 'north',
    ...Object.fromEntries(Object.entries(FACTS).map(([name, fact]) => [headerOf(name), `${fact}`])),
  });
});

test('a command sees it as JSON and as variables', async (t) => {
  const seen = join(tempDir(), 'seen');
  const { settle } = await receiver(t, 'epoll', `exec:env >${seen}`, '--properties', 'X-Tenant');
  assert.equal(await settle({ ...WHOLE, application_properties: { other: 1 } }), 'accepted');
  assert(existsSync(seen));
  const variable = (name) => new RegExp(`^TRIPGATE_${name}=(.*)`, 'm').exec(readFileSync(seen))[1];
  assert.deepEqual(JSON.parse(variable('METADATA')), {
    ...{ size: 0, attempt: 1, source: 'orders', id: 'm', properties: { 'x-tenant': 'north' } },
    ...FACTS,
  });
  for (const [name, fact] of Object.entries(FACTS)) assert.equal(variable(name.toUpperCase()), `${fact}`);
});

test('--properties chooses the headers, and leaves the trace alone', async (t) => {
  const properties = { Region: 'north', Kind: 'a', notes: 'x'.repeat(300_000), traceparent: PARENT };
  for (const [choice, expected] of [['None', []], [' region, KIND ', ['region', 'kind']]]) {
    const service = await httpService(t);
    const { settle } = await receiver(t, 'epoll', service.url, '--properties', choice);
    assert.equal(await settle({ application_properties: properties }), 'accepted');
    const names = Object.keys(ownHeaders(service.calls[0], 'tripgate-property-'));
    assert.deepEqual(names, expected.map((name) => `tripgate-property-${name}`));
    assert.equal(service.calls[0].headers.traceparent, PARENT);
  }
  const flags = ['--url', 'amqp://127.0.0.1:1', '--source', 'q', '--handler', 'exec:true'];
  const refused = await run(t, 'tripgate', ['run', ...flags, '--properties', 'none,Region']);
  assert.equal(refused.status, 2);
  assert.match(refused.stderr, /--properties: none cannot go with other values/);
});

test('--fields chooses the headers, members and variables, and leaves what describes the body', async (t) => {
  const message = { ...WHOLE, content_type: 'text/plain', content_encoding: 'gzip' };
  const service = await httpService(t);
  const sent = async (handler, ...flags) => {
    const { settle } = await receiver(t, 'epoll', handler, '--properties', 'none', '--fields', ...flags);
    assert.equal(await settle(message), 'accepted');
    return service.calls.at(-1);
  };
  const call = await sent(service.url, ' Message-Id, SESSION_ID,Tripgate-Reply-To');
  assert.deepEqual(ownHeaders(call, 'tripgate-'), {
    'tripgate-message-id': 'm',
    'tripgate-session-id': 's1',
    'tripgate-reply-to': 'answers',
  });
  assert.deepEqual([call.headers['content-type'], call.headers['content-encoding']], ['text/plain', 'gzip']);
  for (const [choice, members] of [['id', { id: 'm' }], ['None', {}]]) {
    const { body } = await sent(service.url, choice, '--protocol', 'json');
    assert.deepEqual(JSON.parse(body), [{ ...members, body: '' }]);
  }
  const seen = join(tempDir(), 'seen');
  await sent(`exec:env | grep ^TRIPGATE_ | sort >${seen}`, 'to');
  assert.equal(readFileSync(seen, 'utf8'), 'TRIPGATE_METADATA={"size":0,"to":"sales"}\nTRIPGATE_TO=sales\n');

  const flags = ['--url', 'amqp://127.0.0.1:1', '--source', 'q', '--handler', service.url];
  const refused = await run(t, 'tripgate', ['run', ...flags, '--fields', 'id,Region']);
  assert.equal(refused.status, 2);
  assert.match(refused.stderr, /--fields: there is no field 'Region'.*--properties.* session_id .* app_id$/m);
});

test('a dead letter quotes the error reply, and the log does not', async (t) => {
  const service = await httpService(t);
  const { tripgate, settle } = await receiver(t, 'epoll', service.url, '--log-level', 'debug');
  for (const [reply, expected] of [
    [{ status: 422, body: '{"error":\n"private é"}\n' }, /reply began: \{\\"error\\": \\"private é\\"\}"/],
    [{ status: 500, body: `private${'é'.repeat(9000)}` }, /reply began: privateé{252}"/],
    [{ status: 422, body: Buffer.from([0x1f, 0x8b, 8]) }, /answered 422"/],
    [{ status: 422, body: 'private', headers: { 'Tripgate-Description': 'mine' } }, /answered 422"/],
  ]) {
    service.respond = () => reply;
    assert.match(await settle({}), expected);
  }
  await stopCleanly(tripgate);
  assert.doesNotMatch(tripgate.stderr, /private/);
});

test('what `send` sets arrives, and a retry copy has the same headers', async (t) => {
  const broker = await loadgen(t, 'serve', ['--queue', 'orders']);
  const where = ['--connection-string', broker.address, '--source', 'orders'];
  const given = {
    'correlation-id': 'c1',
    'reply-to': 'answers',
    'partition-key': 'p1',
    type: 'Created',
  };
  const sent = await run(t, 'tripgate', [
    ...['send', ...where, '--body', 'b', '--addressee', 'sales', '--reply-session', 'r1'],
    ...['--ttl', '1h', ...Object.entries(given).flatMap(([name, value]) => [`--${name}`, value])],
  ]);
  assert.equal(sent.status, 0, sent.stderr);
  const service = await httpService(t, () => (service.calls.length === 1 ? 500 : 200));
  const flags = ['--handler', service.url, '--breaker', 'off', '--retry-delay', '10ms'];
  const tripgate = start(t, 'tripgate', ['run', ...where, ...flags]);
  await tripgate.until(() => service.calls.length === 2, 'it was retried');
  const [first, retry] = service.calls.map((call) => ownHeaders(call));
  for (const [name, value] of Object.entries({ ...given, to: 'sales', 'reply-session-id': 'r1' }))
    assert.equal(retry[`tripgate-${name}`], value);
  const lifeMs = Date.parse(first['tripgate-expires-at']) - Date.parse(first['tripgate-enqueued-at']);
  assert.equal(lifeMs, 3_600_000);
  assert.deepEqual(Object.keys(retry), Object.keys(first));
  await stopCleanly(tripgate);
});
