// tripgate as a NimBus subscriber, with the official SDK as publisher, Manager and Resolver.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { describe, test } from 'node:test';

import { ServiceBusClient } from '@azure/service-bus';

import { httpService, run, start, tempDir, waitFor } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { metricsPort, request } from './harness/operations.mjs';

const ENDPOINT = ['--nimbus-endpoint', 'billing'];
const HANDOFF = { status: 202, headers: { 'Tripgate-Verdict': 'handoff' } };
const PERMANENT = { status: 400, headers: { 'Tripgate-Verdict': 'dead-letter' } };
const DISCARD = { status: 200, headers: { 'Tripgate-Verdict': 'discard' } };

/** The platform around one endpoint. An event's payload holds the replies that its handler gives. */
async function platform(t, flags = [], { handler, name = 'billing' } = {}) {
  const clients = []; // closed before the broker stops
  t.after(() => Promise.all(clients.map((client) => client.close())));
  const broker = await loadgen(t, 'serve', [...ENDPOINT, '--nimbus-endpoint', 'shop']);
  const client = new ServiceBusClient(broker.address, { retryOptions: { maxRetries: 0 } });
  clients.push(client);
  const service = await httpService(t, ({ id, body }) => {
    const earlier = service.calls.filter((call) => call.id === id).length - 1;
    const reply = JSON.parse(body).replies?.[earlier] ?? 200;
    return reply === 'hang' ? new Promise(() => {}) : reply;
  });
  const options = { env: { TRIPGATE_CONNECTION_STRING: broker.address } };
  const endpoint = ['--nimbus-endpoint', name];
  const subscriber = start(t, 'tripgate', ['run', ...endpoint, '--handler', handler ?? service.url, ...flags], options);
  const senders = { billing: client.createSender('billing'), Publisher: client.createSender('Publisher') };
  const resolvers = new Map();

  const send = (topic, sessionId, properties, payload, messageId) =>
    senders[topic].sendMessages({
      sessionId,
      messageId,
      body: Buffer.from(JSON.stringify({
        EventContent: { EventTypeId: properties.EventTypeId, EventJson: JSON.stringify(payload) },
        ErrorContent: null,
      })),
      applicationProperties: { MessageType: 'EventRequest', OriginatingMessageId: 'self', RetryCount: 0, ...properties },
    });

  return {
    broker,
    client,
    service,
    subscriber,
    command: (...args) => run(t, 'tripgate', ['nimbus', ...args, ...endpoint], options),
    tripgate: (...args) => run(t, 'tripgate', args, options),
    sendMessage: (message) => senders.billing.sendMessages(message),
    /** Through the publisher's topic, whose rule gives the event its id. */
    publish: (session, messageId, replies = [], EventTypeId = 'Filed') =>
      send('Publisher', session, { To: EventTypeId, EventTypeId }, { replies }, messageId),
    request: (MessageType, session, EventId, { payload = {}, ...properties } = {}) =>
      send('billing', session, { To: 'billing', From: 'Manager', EventTypeId: 'Filed', MessageType, EventId, ...properties }, payload),
    /** Waits for the session's next responses, which must be of these types, and gives the last. */
    async expect(session, ...types) {
      if (!resolvers.has(session)) {
        const settings = { receiveMode: 'receiveAndDelete', maxAutoLockRenewalDurationInMs: 0 };
        resolvers.set(session, await client.acceptSession('Resolver', 'Resolver', session, settings));
      }
      const responses = [];
      await subscriber.until(async () => {
        const [message] = await resolvers.get(session).receiveMessages(1, { maxWaitTimeInMs: 5000 });
        const properties = message?.applicationProperties;
        if (properties?.To === 'Resolver') responses.push({ ...message, ...properties });
        return responses.length === types.length;
      }, `${types} in ${session}`);
      assert.deepEqual(responses.map(({ MessageType }) => MessageType), types.map((type) => `${type}Response`));
      return responses.at(-1);
    },
  };
}

describe('a NimBus endpoint', { concurrency: 4 }, () => {
  test('hands on the unwrapped event, and answers in the wire format', async (t) => {
    const bus = await platform(t);
    await bus.publish('s', 'm-1');
    const response = await bus.expect('s', 'Resolution');
    const [{ headers, body }] = bus.service.calls;
    assert.equal(body.toString(), '{"replies":[]}');
    assert.equal(headers['content-type'], 'application/json');
    assert.match(response.EventId, /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/);
    const { QueueTimeMs, ProcessingTimeMs, ...properties } = response.applicationProperties;
    assert(QueueTimeMs >= 0 && ProcessingTimeMs >= 0);
    assert.deepEqual(properties, {
      To: 'Resolver',
      From: 'billing',
      MessageType: 'ResolutionResponse',
      EventId: headers['tripgate-property-eventid'],
      EventTypeId: 'Filed',
      OriginatingMessageId: 'm-1',
      ParentMessageId: 'm-1',
      OriginatingFrom: 'Publisher',
      RetryCount: 0,
    });
    assert.equal(response.correlationId, 'm-1');
    assert.equal(response.body.EventContent.EventJson, body.toString());
    assert.equal(await bus.subscriber.stop(), 0);
  });

  test('retries, parks, waits for the Manager, and replays in order', async (t) => {
    const policy = ['--nimbus-retry', 'type=Filed,retries=1,delay=50ms,backoff=fixed'];
    const bus = await platform(t, [...policy, '--breaker', 'off', '--metrics', '127.0.0.1:0']);
    const port = await metricsPort(bus.subscriber);
    const deferred = async () =>
      (await request(port, '/metrics')).body.match(/(?<=^nimbus_deferred_\w+{nimbus_endpoint="billing"} )\d+/gm).join();
    await bus.publish('s', 'm-1', [500, 500]);
    const { EventId, RetryCount, body } = await bus.expect('s', 'Error', 'Error');
    assert.equal(RetryCount, 1);
    assert.equal(body.ErrorContent.ErrorType, 'Http500');
    await bus.publish('s', 'm-2', [500]);
    await bus.publish('s', 'm-3');
    await bus.expect('s', 'Deferral', 'Deferral');
    const { stdout } = await waitFor(async () => {
      const listed = await bus.command('blocked', '--json');
      return listed.stdout.includes(EventId) && listed;
    });
    assert.deepEqual(JSON.parse(stdout), { session: 's', event_id: EventId, message_id: 'm-1', problem: null, parked: 2 });
    await waitFor(async () => (await deferred()) === '2,0', 'two count as parked');

    await bus.request('ResubmissionRequest', 's', EventId.toUpperCase());
    await waitFor(() => bus.service.calls.length === 6);
    assert.deepEqual(bus.service.calls.slice(3).map(({ id, attempt }) => [id, attempt]), [['m-2', 1], ['m-2', 2], ['m-3', 1]]);
    await waitFor(async () => (await bus.broker.entity('billing/Subscriptions/billing')).active === 0);
    await waitFor(async () => /^([23]),\1$/.test(await deferred()), 'as many replayed as parked, m-3 perhaps twice');
    assert.equal(await bus.subscriber.stop(), 0);
    assert.equal((await bus.command('blocked')).stdout, 'No session is blocked.\n');
  });

  test('is operated from the command line', async (t) => {
    const bus = await platform(t);
    const details = { 'Tripgate-Reason': 'Importing', 'Tripgate-Job-Id': 'j-7', 'Tripgate-Expected-In': '1h' };
    await bus.publish('s', 'm-1', [{ status: 202, headers: { ...HANDOFF.headers, ...details } }]);
    const pending = await bus.expect('s', 'PendingHandoff');
    assert.deepEqual([pending.HandoffReason, pending.ExternalJobId], ['Importing', 'j-7']);
    assert(Math.abs(Date.parse(pending.ExpectedBy) - Date.now() - 3_600_000) < 600_000);
    const which = ['--session', 's', '--event-id', pending.EventId, '--event-type', 'Filed'];

    await bus.command('handoff-fail', ...which, '--error', 'disk "full"');
    assert.equal((await bus.expect('s', 'Error')).body.ErrorContent.ErrorText, 'disk "full"');
    const file = `${tempDir()}/event.json`;
    const payload = JSON.stringify({ replies: [HANDOFF] });
    writeFileSync(file, `\ufeff${payload}\r\n`);
    await bus.command('resubmit', ...which, '--file', file);
    assert.equal((await bus.expect('s', 'PendingHandoff')).body.EventContent.EventJson, payload);
    await bus.command('handoff-complete', ...which);
    await bus.expect('s', 'Resolution');

    await bus.publish('s', 'm-2', [HANDOFF]);
    const { EventId } = await bus.expect('s', 'PendingHandoff');
    await waitFor(async () => (await bus.command('resubmit', '--session', 's', '--file', file)).status === 0);
    assert.equal((await bus.expect('s', 'PendingHandoff')).body.EventContent.EventTypeId, 'Filed');
    await waitFor(async () => (await bus.command('skip', '--session', 's')).status === 0);
    const skipped = await bus.expect('s', 'Skip');
    assert.deepEqual([skipped.EventId, skipped.EventTypeId], [EventId, 'Filed']);

    for (const [args, status, text] of [
      [['skip', '--session', 'other'], 1, /session other is not blocked/],
      [['skip', '--session', 'other', '--event-id', 'x'], 2, /give --event-type/],
      [['skip'], 2, /--session is required/],
      [['resubmit', ...which, '--body', '{'], 2, /not JSON/],
      [['handoff-fail', ...which], 2, /--error is required/],
    ]) {
      const refused = await bus.command(...args);
      assert.match(refused.stderr, text);
      assert.equal(refused.status, status);
    }
  });

  test('gives a command the event too, and takes its handoff', async (t) => {
    const answer = 'handoff {"reason": "Export", "job_id": "%s"}\\n';
    const bus = await platform(t, [], { handler: `exec:printf '${answer}' "$(tr -cd a-z)" >&3` });
    await bus.publish('s', 'm-1');
    const { HandoffReason, ExternalJobId } = await bus.expect('s', 'PendingHandoff');
    assert.deepEqual([HandoffReason, ExternalJobId], ['Export', 'replies']);
  });

  test('takes its name in any letter case', async (t) => {
    const bus = await platform(t, [], { name: 'BILLING' });
    await bus.request('EventRequest', 'Heartbeat', 'h', { EventTypeId: 'NimBus.Platform.Heartbeat' });
    const heartbeat = await bus.expect('Heartbeat', 'Resolution');
    assert.equal(JSON.parse(heartbeat.body.EventContent.EventJson).Endpoint, 'billing');
    await bus.publish('s', 'm-1', [HANDOFF]);
    await bus.publish('s', 'm-2');
    await bus.expect('s', 'PendingHandoff', 'Deferral');
    await waitFor(async () => (await bus.command('skip', '--session', 's')).status === 0);
    await bus.expect('s', 'Skip', 'Resolution');
    const rules = await bus.client.createRuleManager('billing', 'billing').listRules().next();
    assert.deepEqual([rules.value.name, rules.value.filter.sqlExpression], ['to-billing', "user.To = 'billing'"]);
  });

  test('announces a session that is left to an operator', async (t) => {
    const webhook = await httpService(t);
    const bus = await platform(t, ['--notify', webhook.url, '--metrics', '127.0.0.1:0', '--breaker', 'off', '--max-attempts', '1']);
    const port = await metricsPort(bus.subscriber);
    await bus.publish('s', 'm-1', [500]);
    const { EventId } = await bus.expect('s', 'Error');
    await waitFor(() => webhook.calls.length === 2);
    const notices = webhook.calls.map(({ body }) => JSON.parse(body));
    assert.deepEqual(notices.map((each) => [each.Severity, each.Title, each.EventId, each.MessageId]), [
      [2, 'Message failed: Filed', EventId, 'm-1'],
      [3, 'Session blocked: s', EventId, 'm-1'],
    ]);
    assert.match(notices[0].ErrorDetails, /500/);
    assert.match((await request(port, '/metrics')).body, /^tripgate_nimbus_sessions_blocked_total{nimbus_endpoint="billing"} 1$/m);
  });

  test("matches retry rules with the service's error reply, and passes that to the Resolver", async (t) => {
    const rule = ['--nimbus-retry', 'error=deadlock,retries=1,delay=1ms'];
    const bus = await platform(t, [...rule, '--breaker', 'off', '--max-attempts', '1']);
    await bus.publish('s', 'm-1', [{ status: 500, body: 'SQL Deadlock' }]);
    assert.match((await bus.expect('s', 'Error')).body.ErrorContent.ErrorText, /answered 500.*SQL Deadlock/);
    await bus.expect('s', 'Resolution');
  });

  test('says what giving up does', async (t) => {
    const control = ['--control', `${tempDir()}/control`];
    const bus = await platform(t, [...control, '--retry-delay', '1h']);
    await bus.publish('s', 'm-1', [503]);
    await bus.subscriber.untilLogged('message_failed');
    const { stdout } = await bus.tripgate('give-up', '--id', 'm-1', ...control);
    assert.match(stdout, /1 message, to be reported to the Resolver as failed[^]*stays blocked/);
    assert.doesNotMatch(stdout + (await bus.tripgate('give-up', '--id', 'other', ...control)).stdout, /dead-letter/);
    await bus.expect('s', 'Error');
    const status = async () => (await bus.tripgate('status', ...control)).stdout;
    await waitFor(async () => /NimBus +1 session left to an operator/.test(await status()), 'status tells of it');
  });

  for (const mode of ['binary', 'structured']) {
    test(`handles, retries and parks a ${mode} CloudEvent`, async (t) => {
      const bus = await platform(t, ['--retry-delay', '300ms']);
      const data = (replies) => `{"replies": ${JSON.stringify(replies)}, "sum": 1.10, "n": 12345678901234567890}`;
      const send = (id, text, specversion = '1.0') => {
        const attributes = { specversion, id, source: '/shop', type: 'com.example.Filed' };
        const prefixed = Object.entries(attributes).map(([key, value]) => [`cloudEvents:${key}`, value]);
        return bus.sendMessage({
          sessionId: 's',
          messageId: `m-${id}`,
          contentType: mode === 'binary' ? 'application/json' : 'application/cloudevents+json',
          body: Buffer.from(mode === 'binary' ? text : `${JSON.stringify(attributes).slice(0, -1)},"data":${text}}`),
          applicationProperties: { To: 'billing', ...(mode === 'binary' && Object.fromEntries(prefixed)) },
        });
      };
      await Promise.all([send('e1', data([500])), send('e2', data([]))]);
      const response = await bus.expect('s', 'Error', 'Deferral', 'Resolution', 'Resolution');
      assert.deepEqual([response.EventId, response.EventTypeId, response.CloudEventSource], ['e2', 'Filed', '/shop']);
      assert.equal(response.body.EventContent.EventJson, data([]));
      assert.deepEqual(
        bus.service.calls.map(({ id, body, headers }) => [id, `${body}`, Object.values(headers).includes('com.example.Filed')]),
        [['m-e1', data([500]), true], ['m-e1', data([500]), true], ['m-e2', data([]), true]],
      );
      await send('e3', data([]), '0.3');
      assert.match((await bus.expect('s', 'Error')).DeadLetterReason, /specversion 1\.0/);
    });
  }

  test('answers a request, also with an error', async (t) => {
    const bus = await platform(t, ['--retry-delay', '10ms']);
    const replies = await bus.client.acceptSession('shop', 'shop-reply', 'r', { receiveMode: 'receiveAndDelete' });
    const ask = async (correlationId, ...answers) => {
      await bus.sendMessage({
        sessionId: 's',
        messageId: `m-${correlationId}`,
        correlationId,
        replyTo: 'shop',
        replyToSessionId: 'r',
        body: { EventContent: { EventTypeId: 'Quote', EventJson: JSON.stringify({ replies: answers }) } },
        applicationProperties: { To: 'billing', From: 'shop', MessageType: 'EventRequest', EventId: correlationId },
      });
      const [reply] = await replies.receiveMessages(1, { maxWaitTimeInMs: 20_000 });
      assert.equal(reply.correlationId, correlationId);
      return { body: reply.body, ...reply.applicationProperties };
    };
    const answer = await ask('c1', 503, { status: 200, body: '{"price":7}' });
    assert.deepEqual([answer.ReplyStatus, answer.body], ['Success', { price: 7 }]);
    const refusal = await ask('c2', PERMANENT);
    assert.deepEqual([refusal.ReplyStatus, refusal.ErrorType], ['Error', 'Http400']);
    await bus.expect('s', 'Resolution', 'Error');
  });

  test('replays a dead letter to a handler unwrapped, and tells the Resolver', async (t) => {
    const bus = await platform(t, ['--retry-delay', '300ms']);
    await bus.publish('s', 'm-1', [PERMANENT]);
    const { EventId } = await bus.expect('s', 'Error');
    await waitFor(async () => (await bus.tripgate('dlq', 'list', ...ENDPOINT)).stdout.includes('Permanent'));
    const replay = (...source) => bus.tripgate('dlq', 'replay', ...source, '--handler', bus.service.url);
    const first = await replay('--source', 'billing/subscriptions/billing');
    assert.equal(first.status, 0, first.tail);
    const [call, again] = bus.service.calls;
    assert.deepEqual([again.id, again.body], [call.id, call.body]);
    const response = await bus.expect('s', 'Resolution');
    assert.deepEqual([response.EventId, response.body.EventContent.EventJson], [EventId, `${call.body}`]);

    // A retry that is dead-lettered leaves its session blocked.
    await Promise.all([bus.publish('s', 'm-2', [500, PERMANENT]), bus.publish('s', 'm-3')]);
    await bus.expect('s', 'Error', 'Deferral', 'Error');
    await waitFor(async () => (await bus.tripgate('dlq', 'list', ...ENDPOINT)).stdout.includes('Permanent'));
    assert.equal((await replay(...ENDPOINT)).status, 0);
    await bus.expect('s', 'Resolution', 'Resolution');
    assert.deepEqual(bus.service.calls.slice(-2).map(({ id }) => id), ['m-2', 'm-3']);
  });

  for (const [what, entities, text] of [
    ['the Send right', [...ENDPOINT, '--rights', 'listen', '--key', 'reader:secret', '--key', 'admin:secret'], /send.*billing/i],
    ['Deferred', ['--session-subscription', 'billing/billing', '--subscription', 'billing/DeferredProcessor'], /billing\/subscriptions\/Deferred\b/i],
    ['DeferredProcessor', ['--session-subscription', 'billing/billing', '--session-subscription', 'billing/Deferred'], /DeferredProcessor/],
  ]) {
    test(`fails its check and calls no handler without ${what}`, async (t) => {
      const { address } = await loadgen(t, 'serve', entities);
      const tripgate = (args, url = address) => run(t, 'tripgate', args, { env: { TRIPGATE_CONNECTION_STRING: url } });
      const properties = ['To=billing', 'From=shop', 'MessageType=EventRequest', 'EventId=e'].flatMap((each) => ['--property', each]);
      const event = ['--session', 's', '--body', '{"EventContent":{"EventJson":"{}"}}', ...properties];
      const sent = await tripgate(['send', '--to', 'billing', ...event], address.replace('reader', 'admin'));
      assert.equal(sent.status, 0, sent.tail);
      const service = await httpService(t);
      for (const args of [['check'], ['run', '--handler', service.url]]) {
        const failed = await tripgate([...args, ...ENDPOINT]);
        assert.equal(failed.status, 1, failed.tail);
        assert.match(failed.stdout.replace(/^ok .*/gm, '') + failed.stderr, text);
      }
      assert.equal(service.calls.length, 0);
    });
  }

  test('passes its check on the whole topology', async (t) => {
    const checked = await (await platform(t)).tripgate('check', ...ENDPOINT);
    assert.equal(checked.status, 0, checked.tail);
  });

  test('refuses options that do not fit it', async (t) => {
    const env = { TRIPGATE_CONNECTION_STRING: (await loadgen(t, 'serve', ENDPOINT)).address };
    for (const [args, text] of [
      [[...ENDPOINT, '--source', 'q'], /leave out --source/],
      [[...ENDPOINT, '--nimbus-retry', 'delay=5'], /--nimbus-retry delay=5: .*unit/],
      [['--source', 'q', '--nimbus-retry', 'retries=1'], /need --nimbus-endpoint/],
      [['--nimbus-endpoint', 'a/b'], /is a name of/],
    ]) {
      const refused = await run(t, 'tripgate', ['run', '--handler', 'accept', ...args], { env });
      assert.match(refused.stderr, text);
      assert.equal(refused.status, 2);
    }
  });

  test('takes a load over many sessions, in order', async (t) => {
    const load = await loadgen(t, 'load', [...ENDPOINT, '--count', '5000', '--sessions', '100']);
    const env = { TRIPGATE_CONNECTION_STRING: load.address };
    start(t, 'tripgate', ['run', ...ENDPOINT, '--handler', 'accept', '--concurrency', '100', '--cores', '1'], { env });
    const { balanced, completed } = await load.result();
    assert.deepEqual({ balanced, completed }, { balanced: true, completed: 5000 });
  });
});

// One counted failure opens this breaker, and one probe decides it.
const HAIR_TRIGGER = [
  ['--breaker-min-throughput', '1'],
  ['--breaker-failure-percent', '1'],
  ['--breaker-break', '100ms'],
  ['--breaker-probes', '1'],
  ['--nimbus-retry', 'delay=1h'],
  ['--log-level', 'debug'], // for every change of the circuit
].flat();

/** A platform whose circuit is half-open, with session "stuck" blocked by the event `stuck`. */
async function halfOpen(t, flags = []) {
  const bus = await platform(t, [...HAIR_TRIGGER, ...flags]);
  await bus.publish('done', 'm-done');
  await bus.expect('done', 'Resolution');
  await bus.publish('stuck', 'm-stuck', [500]);
  const { EventId: stuck } = await bus.expect('stuck', 'Error');
  await bus.subscriber.untilLogged('circuit_half_open');
  /** Stops the subscriber, and checks what the circuit did after it first became half-open. */
  async function expectTransitions(...expected) {
    const seen = () => bus.subscriber.logs.map(({ event }) => event).filter((event) => event.startsWith('circuit_')).slice(2);
    await bus.subscriber.until(() => seen().length >= expected.length);
    assert.equal(await bus.subscriber.stop(), 0);
    assert.deepEqual(seen(), expected.map((state) => `circuit_${state}`));
  }
  return { ...bus, stuck, expectTransitions };
}

describe('what counts', { concurrency: 4 }, () => {
  test('nothing that is answered without the dependency', async (t) => {
    const inbox = ['--inbox', `sqlite:${tempDir()}/inbox.db`];
    const bus = await halfOpen(t, [...inbox, '--nimbus-event-type', 'Filed', '--breaker-exclude', 'Http507']);
    for (const EventId of ['x', 'y', 'z']) await bus.request('SkipRequest', 's', EventId);
    await bus.request('HandoffFailedRequest', 's', 'x');
    await bus.request('ContinuationRequest', 's', 'x', { To: 'Continuation' });
    await bus.request('RetryRequest', 's', 'stale', { To: 'Retry' });
    await bus.request('HandoffCompletedRequest', 's', 'x');
    await bus.expect('s', 'Skip', 'Skip', 'Skip', 'Resolution');

    await bus.request('EventRequest', 'stuck', bus.stuck);
    await bus.publish('stuck', 'm-parked');
    await bus.request('HandoffFailedRequest', 'stuck', bus.stuck);
    await bus.expect('stuck', 'Deferral', 'Error');
    await bus.publish('done', 'm-done');
    assert.equal((await bus.expect('done', 'Skip')).body.ErrorContent.ErrorText, 'DuplicateDetected');
    await bus.request('EventRequest', 'Heartbeat', 'h', { EventTypeId: 'NimBus.Platform.Heartbeat' });
    const heartbeat = await bus.expect('Heartbeat', 'Resolution');
    assert.equal(JSON.parse(heartbeat.body.EventContent.EventJson).Endpoint, 'billing');

    await bus.publish('s', 'm-unknown', [], 'Unknown');
    await bus.request('SkipRequest', 's', 'x', { From: 'Stranger' });
    await bus.publish('s', 'm-discarded', [DISCARD]);
    await bus.publish('s', 'm-permanent', [PERMANENT]);
    await bus.publish('s', 'm-excluded', [507]);
    await bus.expect('s', 'Unsupported', 'Error', 'Skip', 'Error', 'Error');
    const deadLetters = bus.client.createReceiver('billing', 'billing', { subQueueType: 'deadLetter' });
    const reasons = (await deadLetters.peekMessages(5)).map(({ deadLetterReason }) => deadLetterReason);
    assert.match(reasons.join('\n'), /^Failed to handle message\.\nPermanent failure: Http400: [^\n]+$/);
    await bus.expectTransitions();
  });

  test('a call that yields to a stop is nothing', async (t) => {
    const bus = await halfOpen(t, ['--stop-timeout', '0']);
    await bus.publish('s', 'm-1', ['hang']);
    await waitFor(() => bus.service.calls.length === 3);
    await bus.expectTransitions();
  });

  for (const [name, reply, response] of [['a success', 200, 'Resolution'], ['a handoff', HANDOFF, 'PendingHandoff']]) {
    test(`${name} is a successful probe`, async (t) => {
      const bus = await halfOpen(t);
      await bus.publish('s', 'm-1', [reply]);
      await bus.expect('s', response);
      await bus.expectTransitions('closed');
    });
  }

  for (const [name, reply, flags] of [
    ['a retry verdict', 500, []],
    ['a timeout', 'hang', ['--handler-timeout', '2s']],
    ['a permanent failure, if those count,', PERMANENT, ['--breaker-count-permanent']],
  ]) {
    test(`${name} is a failed probe`, async (t) => {
      const bus = await halfOpen(t, flags);
      await bus.publish('s', 'm-1', [reply]);
      await bus.expect('s', 'Error');
      await bus.expectTransitions('open', 'half_open');
    });
  }

  test('a failed retry is a failed probe', async (t) => {
    const bus = await halfOpen(t);
    await bus.request('RetryRequest', 'stuck', bus.stuck, { To: 'Retry', payload: { replies: [500] } });
    await bus.expect('stuck', 'Error');
    await bus.expectTransitions('open', 'half_open');
  });

  for (const [name, type, reply] of [
    ['a failed resubmission', 'ResubmissionRequest', 500],
    ['an unavailable dependency', 'EventRequest', 503],
    ['a bare 400', 'EventRequest', 400],
  ]) {
    test(`${name} is a failed probe, and waits in place`, async (t) => {
      const bus = await halfOpen(t);
      await bus.request(type, 's', 'x', { payload: { replies: [reply] } });
      await bus.expect('s', 'Resolution');
      await bus.expectTransitions('open', 'half_open', 'closed');
    });
  }
});
