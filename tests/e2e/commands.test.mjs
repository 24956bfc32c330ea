// check, send, peek and dlq. On the bundled broker, the official SDK produces and verifies messages.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import {
  DEAD, REFUSAL, assertExit, bodies, commands, jsonLines, range, receive, serviceBus, words,
} from './harness/commands.mjs';
import {
  binary, certificates, freePort, httpService, start, tcpRelay, tempDir, waitFor,
} from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { rabbitMq, withoutRabbitMq } from './harness/rabbitmq.mjs';

describe('the command line', { concurrency: 2 }, () => {
  test('each command lists only its own flags, and refuses the others', async (t) => {
    const tripgate = commands(t, {});
    const help = async (line) => assertExit(await tripgate.run(line), 0).stdout;
    assert.match(await help('dlq replay --help'), /--dry-run[^]*--connection-string[^]*--handler /);
    assert.match(await help('help send'), /--lines/);
    assert.match(await help('dlq --help'), /dlq list[^]*dlq replay[^]*dlq purge/);
    assert.doesNotMatch(await help('send -h'), /--breaker|--handler|--dry-run|--prefetch/);
    for (const [line, message] of [
      ['dlq', /list, replay or purge/],
      ['peek --prefetch 3', /--prefetch does not apply/],
      ['dlq list --yes', /--yes does not apply/],
      ['dlq replay --dryrun', /did you mean --dry-run/],
      ['run --limit 3', /unknown option --limit/],
      ['dlq purge --limit 0', /--limit: it must be more than 0/],
      ['dlq purge --yes=maybe', /--yes: .* neither on nor off/],
      ['dlq purge --reason a --reason b', /given twice/],
      ['dlq purge --reason --yes', /--reason needs a value/],
      ['dlq list --older-than 5', /--older-than: .*unit/],
      ['send --property colour', /NAME=VALUE/],
      ['send --body x', /no broker is given/],
    ]) await tripgate.refuses(line, 2, message);
  });

  test('variables that are meant for run change nothing', async (t) => {
    const { tripgate, bury, peek } = await serviceBus(t, '--queue q --queue other');
    const service = await httpService(t);
    Object.assign(tripgate.env, {
      TRIPGATE_SOURCE: 'q',
      TRIPGATE_HANDLER: service.url,
      TRIPGATE_SESSION: 's',
      TRIPGATE_PREFETCH: 'nonsense',
      TRIPGATE_DEAD_LETTER_ADDRESS: 'other',
      TRIPGATE_YES: '1',
    });
    await bury('q', [{ body: 'dead' }]);
    await tripgate.refuses('dlq purge', 2, /add --yes/);
    await tripgate.refuses('dlq purge --yes=no', 2, /add --yes/);
    await tripgate.json('send --body new');
    await tripgate.json('dlq replay --DRY_RUN');
    await tripgate.json('dlq replay');
    assert.deepEqual((await peek('q')).map((m) => [String(m.body), m.sessionId]), [
      ['new', undefined],
      ['dead', undefined],
    ]);
    assert.equal(service.calls.length, 0);
  });
});

describe('check', { concurrency: 2 }, () => {
  test('tells the entity faults apart, and touches no message', async (t) => {
    const flags = '--queue q --queue off --session-queue s --subscription t/a';
    const { broker, sdk, tripgate } = await serviceBus(t, flags);
    await sdk.createSender('q').sendMessages({ body: 1 });
    await sdk.createSender('s').sendMessages({ body: 1, sessionId: 'one' });
    await broker.ask('disable off');

    const { stdout } = assertExit(await tripgate.run('check --source q'), 0);
    assert.deepEqual(
      stdout.trim().split('\n').map((line) => line.split(/ +/)[1]),
      words('dns tcp tls amqp credentials entity enabled listen sessions send'),
    );
    for (const [line, expected] of [
      ['--source s --sessions', ''],
      ['--source t/subscriptions/a', ''],
      ['--source missing', 'failed entity'],
      ['--source t', 'failed entity'],
      ['--source off', 'failed enabled'],
      ['--source s', 'failed sessions'],
      ['--source q --sessions', 'failed sessions'],
      ['--source missing --source s', 'failed entity,failed sessions'],
    ]) assert.equal(await tripgate.faults(line, expected ? 1 : 0), expected, line);
    const missing = assertExit(await tripgate.run('check --source q --publish-to missing'), 1);
    assert.match(missing.stdout, /^failed +entity +missing: does not exist in \S+ -> create it[^>]*$/m);
    for (const queue of ['q', 's']) assert(!(await broker.entity(queue)).total.delivered);
  });

  test('tells credentials from rights', async (t) => {
    const faults = async (rights, status, edit = (address) => address) => {
      const { address } = await loadgen(t, 'serve', words(`--queue q --rights ${rights}`));
      return commands(t, { TRIPGATE_CONNECTION_STRING: edit(address) }).faults('--source q', status);
    };
    assert.equal(await faults('listen', 0), 'warning send');
    assert.equal(await faults('send', 1), 'failed listen');
    const wrongKey = (address) => address.replace('SharedAccessKey=', 'SharedAccessKey=x');
    assert.equal(await faults('manage', 1, wrongKey), 'failed credentials');
  });

  test('tells DNS, TCP, TLS and AMQP apart, and tries once', async (t) => {
    const { ca, server } = certificates();
    const flags = `--plain --queue q --cert-file ${server.certFile} --key-file ${server.keyFile}`;
    const { port } = await loadgen(t, 'serve', words(flags));
    const relay = await tcpRelay(t, (await httpService(t)).port);
    const tripgate = commands(t, { TRIPGATE_SOURCE: 'q' });
    // No query can carry a label of this length, so the lookup fails without one.
    const unknown = `${'x'.repeat(70)}.invalid`;
    for (const [url, expected] of [
      [`amqps://127.0.0.1:${port} --ca-file ${ca.certFile}`, ''],
      [`amqps://${unknown}`, 'failed dns'],
      [`amqps://127.0.0.1:${await freePort()}`, 'failed tcp'],
      [`amqps://127.0.0.1:${port}`, 'failed tls'],
      [`amqp://127.0.0.1:${relay.port}`, 'failed amqp'],
    ]) assert.equal(await tripgate.faults(`--url ${url}`, expected ? 1 : 0), expected, url);
    assert.equal(relay.connections, 2); // one for TCP, and one for AMQP
  });

  test('an error names the broker once', async (t) => {
    const peer = `127.0.0.1:${await freePort()}`;
    const refused = new RegExp(`^tripgate: cannot connect to ${peer}: Connection refused\n$`);
    await commands(t, {}).refuses(`send --url amqp://${peer} --to q --body x`, 1, refused);
  });
});

describe('send and peek', { concurrency: 2 }, () => {
  test('send carries exact bytes and every field', async (t) => {
    const { broker, tripgate, peek } = await serviceBus(t, '--queue q --duplicate-window 1m');
    const bytes = Buffer.from([0, 255, 13, 10, 128, 10]);
    const file = join(tempDir(), 'body');
    writeFileSync(file, bytes);
    const fields = '--id é --session s --subject hi --content-type a/b --property k=v=w --property e=';
    await tripgate.json(`send --to q --file ${file} ${fields}`);
    await tripgate.json('send --to q', 0, { input: bytes });
    await tripgate.json('send --to q --body=');
    const lines = { input: '\ufeffa\r\n\r\n b \nc' };
    assert.deepEqual(await tripgate.json('send --to q --lines --id n --count 2', 0, lines), [
      { accepted: 6 },
    ]);

    const [first, second, empty, ...rest] = await peek('q');
    const { messageId, sessionId, subject, contentType, applicationProperties } = first;
    assert.deepEqual([messageId, sessionId, subject, contentType], ['é', 's', 'hi', 'a/b']);
    assert.deepEqual(applicationProperties, { k: 'v=w', e: '' });
    assert.deepEqual([first.body, second.body, empty.body.length], [bytes, bytes, 0]);
    assert.deepEqual(bodies(rest), ['a', 'a', ' b ', ' b ', 'c', 'c']);
    assert.deepEqual(rest.map((m) => m.messageId), range(6, (i) => `n-${i + 1}`));

    await tripgate.json('send --to q --body later --delay 1h');
    assert.equal((await broker.entity('q')).scheduled, 1);
  });

  test('send passes on lines as they come, and waits out throttling', async (t) => {
    const { broker, tripgate, peek } = await serviceBus(t, '--queue q');
    const sender = tripgate.start('send --to q --lines', { interactive: true });
    sender.write('one\ntw');
    await sender.until(async () => (await broker.entity('q')).active === 1);
    await broker.ask('throttle 300ms');
    sender.write('o\n');
    await sender.until(async () => (await broker.entity('q')).active === 2);
    assert.deepEqual(bodies(await peek('q')), ['one', 'two']);
  });

  test('send takes -h for a value where one is due, and else for help', async (t) => {
    const { tripgate, peek } = await serviceBus(t, '--queue q');
    assert.deepEqual(await tripgate.json('send --to q --body -h'), [{ accepted: 1 }]);
    assert.match((await tripgate.run('send --to q --body x --lines -h')).stdout, /^Usage:/);
    assert.deepEqual(bodies(await peek('q')), ['-h']);
  });

  test('send fails for what the broker does not accept', async (t) => {
    const { tripgate } = await serviceBus(t, '--queue q --session-queue s --subscription t/a');
    await tripgate.refuses('send --to missing --body x', 1, /missing/);
    await tripgate.refuses('send --to s --body x', 1, /session/i);
    await tripgate.refuses('send --source t/subscriptions/a --body x', 2, /--to TOPIC/);
    await tripgate.refuses('send --to q --file /nonexistent', 2, /cannot read/);
    assertExit(await tripgate.run('send --to q', { input: 'x'.repeat(300_000) }), 1, /at most/);
  });

  test('peek pages, selects, and locks nothing', async (t) => {
    const { broker, sdk, tripgate } = await serviceBus(t, '--session-queue q');
    const make = (i) => ({ body: i, sessionId: `s${i % 3}`, applicationProperties: { n: i } });
    await sdk.createSender('q').sendMessages(range(600, make));
    const peek = async (flags) =>
      (await tripgate.json(`peek --source q ${flags}`)).map(({ body }) => Number(body));
    assert.deepEqual(await peek('--limit 1k'), range(600, (i) => i));
    assert.deepEqual(await peek('--from-sequence 301'), range(10, (i) => 300 + i));
    assert.deepEqual(await peek('--session s1 --from-sequence 3 --to-sequence 8'), [4, 7]);
    assert.deepEqual(await peek('--property n=555 --newer-than 1h'), [555]);
    assert.deepEqual(await peek('--older-than 1h'), []);
    assert(!(await broker.entity('q')).total.delivered);
  });

  test('what a sender wrote cannot steer the terminal', async (t) => {
    const { tripgate, bury } = await serviceBus(t, '--queue q');
    const evil = 'é"\\\x1b[2J\x9b\x7f\r\n\u202e';
    const binaryBody = Buffer.from([255, 27]);
    await bury('q', [
      { body: Buffer.from(evil), messageId: evil, subject: evil, applicationProperties: { [evil]: evil } },
      { body: binaryBody },
    ]);
    for (const flags of ['', ' --json', ' --messages', ' --messages --json']) {
      const { stdout } = assertExit(await tripgate.run(`dlq list --source q${flags}`), 0);
      assert.match(stdout, /é.*\\u001b\[2J\\u009b\\u007f.*\\u202e/);
      assert.doesNotMatch(stdout, /[^\n -~é]/);
    }
    const [first, second] = await tripgate.json(`peek --source q${DEAD}`);
    assert.deepEqual([first.id, first.body, first.properties[evil]], [evil, evil, evil]);
    assert.equal(second.body_base64, binaryBody.toString('base64'));
    await bury('q', [{ body: Buffer.from('a\ufffdb') }]);
    assert.equal((await tripgate.json(`peek --source q${DEAD}`))[2].body, 'a\ufffdb');
  });
});

describe('dlq', { concurrency: 2 }, () => {
  const mixed = range(12, (i) => ({
    body: i,
    messageId: `m${i}`,
    subject: i % 3 ? 'Timeout' : 'Poison',
    applicationProperties: { even: i % 2 === 0 },
  }));
  const tally = async (tripgate, line, status) => {
    const [{ done, failed, held_back, undeleted, unreached }] = await tripgate.json(line, status);
    const counts = Object.entries({ done, failed, held_back, undeleted, unreached });
    return Object.fromEntries(counts.filter(([, count]) => count));
  };
  const inSessions = async (t, flags, sessions, each) => {
    const rig = await serviceBus(t, `--session-queue q ${flags}`);
    for (const sessionId of sessions) {
      const messages = range(each, (i) => ({ body: i, messageId: sessionId + i, sessionId }));
      await rig.bury('q', messages, () => rig.sdk.acceptSession('q', sessionId));
    }
    return rig;
  };

  test('list and a dry run count by reason, and lock nothing', async (t) => {
    const { broker, tripgate, bury } = await serviceBus(t, '--queue q');
    await bury('q', mixed);
    const { stdout } = await tripgate.run('dlq list --source q');
    assert.match(stdout, /^ +8 {2}Timeout\n +4 {2}Poison\n +12 {2}in all\n$/);
    for (const line of ['list', 'replay --dry-run', 'purge --dry-run']) {
      const [{ reasons }] = await tripgate.json(`dlq ${line} --source q --property even=true`);
      assert.deepEqual(reasons, { Timeout: 4, Poison: 2 });
    }
    assert(!(await broker.entity(`q${DEAD}`)).total.delivered);
  });

  test('replay keeps the message, and gets past duplicate detection', async (t) => {
    const rig = await serviceBus(t, '--queue q --duplicate-window 10m');
    const { tripgate, bury, peek } = rig;
    await bury('q', mixed.map((message) => ({
      ...message,
      applicationProperties: { ...message.applicationProperties, 'tripgate-attempt': 5 },
    })));
    assert.deepEqual(await tally(tripgate, 'dlq replay --source q --reason POISON --limit 3'), {
      done: 3,
    });
    const copies = await peek('q');
    assert.deepEqual(copies.map((m) => [m.body, m.subject, m.applicationProperties]), [
      [0, 'Poison', { even: true, 'tripgate-original-id': 'm0' }],
      [3, 'Poison', { even: false, 'tripgate-original-id': 'm3' }],
      [6, 'Poison', { even: true, 'tripgate-original-id': 'm6' }],
    ]);
    await rig.assertUnharmed(`q${DEAD}`, 9);
    assert.equal((await rig.broker.entity(`q${DEAD}`)).total.delivered, 7);
  });

  test("a subscription's dead letters never reach the topic's other subscribers", async (t) => {
    const flags = '--subscription t/a --subscription t/b --queue q';
    const { broker, sdk, tripgate, bury, peek } = await serviceBus(t, flags);
    const service = await httpService(t, ({ id }) => ({ m4: 500, m5: REFUSAL })[id] ?? 200);
    await bury('t', mixed, sdk.createReceiver('t', 'a'));
    const replay = 'dlq replay --source t/subscriptions/a';
    await tripgate.refuses(replay, 2, /--to QUEUE or --handler/);
    await tripgate.refuses(`${replay} --to t`, 1, /cannot make sure that t is a queue/);
    await tripgate.refuses(`${replay} --to t/subscriptions/b`, 2, /through its topic/);

    assert.deepEqual(await tally(tripgate, `${replay} --to q --limit 2`), { done: 2 });
    assert.deepEqual(bodies(await peek('q')), ['0', '1']);
    assert.deepEqual(await tally(tripgate, `${replay} --handler ${service.url}`, 1), {
      done: 8,
      failed: 2,
    });
    assert.deepEqual(
      service.calls.map(({ id, attempt }) => `${id} ${attempt}`).sort(),
      mixed.slice(2).map(({ messageId }) => `${messageId} 1`).sort(),
    );
    const left = await tripgate.json('dlq list --source t/subscriptions/a --messages');
    assert.deepEqual(left.map(({ id }) => id), ['m4', 'm5']);
    assert.equal((await broker.entity('t/Subscriptions/b')).total.enqueued, mixed.length);
  });

  test('nothing overtakes in a session, under throttling or after a failure', async (t) => {
    const { broker, sdk, tripgate } = await inSessions(t, '--queue out', ['a', 'b', 'c'], 20);
    const service = await httpService(t, ({ id }) => (id === 'c5' ? 500 : 200));
    const line = `dlq replay --source q --session c --handler ${service.url}`;
    assert.deepEqual(await tally(tripgate, line, 1), { done: 5, failed: 1, held_back: 14 });
    assert.deepEqual(service.calls.map(({ id }) => id), range(6, (i) => `c${i}`));

    const replay = tripgate.start('dlq replay --source q --rate 100');
    await replay.until(async () => (await broker.entity('q')).active > 0);
    await broker.ask('throttle 200ms');
    assert.equal(await replay.exited(), 0, replay.tail);
    for (const [id, first] of [['a', 0], ['b', 0], ['c', 5]]) {
      const messages = await receive(await sdk.acceptSession('q', id), 20 - first);
      assert.deepEqual(messages.map(({ body }) => body), range(20 - first, (i) => first + i));
    }
  });

  const originalIds = async (broker, queue) =>
    (await broker.ask(`peek ${queue}`)).messages.map(({ properties }) => properties['tripgate-original-id']);

  test('one session goes in batches, in order and once, also when they are throttled', async (t) => {
    const trace = join(tempDir(t), 'trace');
    const { broker, tripgate, flood } = await serviceBus(t, `--queue q --session-queue out --trace ${trace}`);
    await flood('q', '--count 1000 --session s --id m');
    const replay = tripgate.start('dlq replay --source q --to out --rate 1000');
    await replay.until(async () => (await broker.entity('out')).active > 0);
    await broker.ask('throttle 200ms');
    assert.equal(await replay.exited(), 0, replay.tail);
    assert.deepEqual(await originalIds(broker, 'out'), range(1000, (i) => `m-${i + 1}`));
    assert.equal((await broker.entity('out')).active, 1000);
    assert.equal((await broker.entity(`q${DEAD}`)).active, 0);
    const isCopy = Buffer.from('tripgate-replay-').toString('hex');
    const sends = readFileSync(trace, 'utf8').split('\n').filter((line) => line.includes(isCopy));
    assert(sends.length > 0 && sends.length < 100, `${sends.length} frames carried the copies`);
  });

  test('a session that was dead-lettered out of order is replayed in order', async (t) => {
    const { broker, sdk, tripgate } = await serviceBus(t, '--queue q');
    await sdk.createSender('q').sendMessages(range(5, (i) => ({ body: i, messageId: `m${i}`, sessionId: 's' })));
    const receiver = sdk.createReceiver('q');
    for (const message of (await receive(receiver, 5)).reverse()) await receiver.deadLetterMessage(message);
    await receiver.close();
    assert.deepEqual(await tally(tripgate, 'dlq replay --source q'), { done: 5 });
    assert.deepEqual(await originalIds(broker, 'q'), range(5, (i) => `m${i}`));
  });

  test('a batch that is refused goes one by one, up to the message at fault', async (t) => {
    const rig = await serviceBus(t, '--queue q --max-message-size 4KiB');
    for (let i = 0; i < 8; i++) {
      // The sixth fits, but not with what its copy gains.
      await rig.bury('q', [{ body: 'x'.repeat(i === 5 ? 3975 : 1000), messageId: `m${i}`, sessionId: 's' }]);
    }
    const counts = await tally(rig.tripgate, 'dlq replay --source q', 1);
    assert.deepEqual(counts, { done: 5, failed: 1, held_back: 2 });
    assert.deepEqual(await originalIds(rig.broker, 'q'), range(5, (i) => `m${i}`));
    await rig.assertUnharmed(`q${DEAD}`, 3);
  });

  test('a batch that the target will not take stays whole', async (t) => {
    const rig = await inSessions(t, '--lock-duration 5m', ['a'], 20);
    await rig.broker.ask('refuse-sends q amqp:resource-limit-exceeded');
    assert.deepEqual(await tally(rig.tripgate, 'dlq replay --source q', 1), { unreached: 20 });
    await rig.assertUnharmed(`q${DEAD}`, 20);
  });

  test('a dead letter that somebody else has locked is not waited for once it is passed', async (t) => {
    const { broker, sdk, tripgate, bury } = await serviceBus(t, '--queue q');
    await bury('q', mixed);
    await receive(sdk.createReceiver('q', { subQueueType: 'deadLetter' }), 1);
    const replay = tripgate.start('dlq replay --source q --json');
    await replay.until(async () => (await broker.entity('q')).active === mixed.length - 1);
    const passedMs = Date.now();
    assert.equal(await replay.exited(), 1, replay.tail);
    assert(Date.now() - passedMs < 4000, 'it sat out the 5 seconds');
    assert.equal(jsonLines(replay)[0].unreached, 1);
  });

  test('after kill -9 nothing is lost, and nothing overtakes what is still locked', async (t) => {
    const { broker, tripgate, peek } = await inSessions(t, '--lock-duration 5m', ['a'], 60);
    const killed = tripgate.start('dlq replay --source q --rate 10');
    await killed.until(async () => (await broker.entity('q')).active > 0);
    await killed.stop('SIGKILL');
    const early = await tally(tripgate, 'dlq replay --source q --broker-timeout 2s', 1);
    assert(early.unreached > 0 && early.held_back > 0 && !early.done, JSON.stringify(early));

    await broker.ask(`expire-locks q${DEAD}`);
    await tripgate.json('dlq replay --source q');
    assert.deepEqual([...new Set(bodies(await peek('q')))], range(60, String));
    assert.equal((await broker.entity(`q${DEAD}`)).active, 0);
  });

  test('SIGINT finishes what has begun, and unlocks the rest', async (t) => {
    const rig = await serviceBus(t, '--queue q');
    let answer;
    const answered = new Promise((resolve) => (answer = resolve));
    const service = await httpService(t, () => answered);
    await rig.bury('q', mixed);
    const flags = `--handler ${service.url} --concurrency 2 --rate 2 --json`;
    const replay = rig.tripgate.start(`dlq replay --source q ${flags}`);
    await replay.until(() => service.calls.length > 0);
    replay.signal('SIGINT');
    answer(200);
    assert.equal(await replay.exited(), 130, replay.tail);
    assert.equal(jsonLines(replay)[0].done, service.calls.length);
    await rig.assertUnharmed(`q${DEAD}`, mixed.length - service.calls.length);
  });

  test('a handler that throttles is called again, until a stop', async (t) => {
    const rig = await serviceBus(t, '--queue q');
    const busy = { status: 429, headers: { 'retry-after': '0' } };
    const service = await httpService(t, () => (service.calls.length === 3 ? 200 : busy));
    await rig.bury('q', mixed);
    const flags = `--handler ${service.url} --concurrency 1 --io epoll`;
    const replay = rig.tripgate.start(`dlq replay --source q ${flags}`);
    await replay.until(() => service.calls.length > 4);
    assert.equal(await replay.stop('SIGTERM'), 143, replay.tail);
    assert.deepEqual(service.calls.slice(0, 5).map(({ id }) => id), words('m0 m0 m0 m1 m1'));
    await rig.assertUnharmed(`q${DEAD}`, mixed.length - 1);
  });

  test('a target that refuses, or a handler that is down, costs nothing', async (t) => {
    const rig = await serviceBus(t, '--queue q --session-queue s');
    const { broker, tripgate } = rig;
    await rig.bury('q', range(60, (body) => ({ body })));
    await tripgate.refuses('dlq replay --source q --to missing', 1, /missing/);
    await tripgate.refuses('dlq replay --source q --to s', 1, /stays: .*session/i);
    const down = `http://127.0.0.1:${await freePort()}`;
    await tripgate.refuses(`dlq replay --source q --handler ${down}`, 1, /handler is unavailable/);
    await broker.ask('refuse-sends q amqp:resource-limit-exceeded');
    await tripgate.refuses('dlq replay --source q', 1, /resource-limit-exceeded/);
    await rig.assertUnharmed(`q${DEAD}`, 60);
  });

  test('a lost connection ends a replay, also while handlers run', async (t) => {
    const { broker, tripgate, bury } = await serviceBus(t, '--queue q');
    const service = await httpService(t, () => new Promise(() => {}));
    await bury('q', mixed);
    const replay = tripgate.start(`dlq replay --source q --handler ${service.url}`);
    await replay.until(() => service.calls.length > 0);
    await broker.ask('drop');
    await replay.exited();
    assertExit(replay, 1, /lost the connection/);
    assert(!(await broker.entity(`q${DEAD}`)).total.completed);
  });

  test('replay stops at the starting backlog while its messages come back', async (t) => {
    const { broker, tripgate, bury } = await serviceBus(t, '--queue q');
    const service = await httpService(t, () => REFUSAL);
    await bury('q', range(40, (body) => ({ body })));
    await tripgate.start(`run --source q --handler ${service.url}`).untilLogged('connected');
    assert.deepEqual(await tally(tripgate, 'dlq replay --source q --rate 100'), { done: 40 });
    await waitFor(async () => (await broker.entity(`q${DEAD}`)).active === 40);
    assert.equal(service.calls.length, 40);
  });

  test('thousands that do not match stay locked for longer than a lock lasts', async (t) => {
    const rig = await serviceBus(t, '--queue q --lock-duration 4s');
    await rig.flood('q', '--count 3000', '--count 30 --property wanted=yes');
    const line = 'dlq purge --source q --yes --property wanted=yes --rate 6';
    assert.deepEqual(await tally(rig.tripgate, line), { done: 30 });
    await rig.assertUnharmed(`q${DEAD}`, 3000);
    assert.equal((await rig.broker.entity(`q${DEAD}`)).total.delivered, 3030);
  });

  test('those that do not match stay locked on a partitioned entity too', async (t) => {
    const rig = await serviceBus(t, '--queue q --lock-duration 4s --partitioned');
    await rig.flood('q', '--count 50', '--count 30 --property wanted=yes');
    const line = 'dlq purge --source q --yes --property wanted=yes --rate 6';
    assert.deepEqual(await tally(rig.tripgate, line), { done: 30 });
    await rig.assertUnharmed(`q${DEAD}`, 50);
    assert.equal((await rig.broker.entity(`q${DEAD}`)).total.delivered, 80);
  });

  test('locks that are lost on the way repeat nothing', async (t) => {
    const { broker, tripgate, flood } = await serviceBus(t, '--queue q');
    await flood('q', '--count 700', '--count 50 --property wanted=yes');
    const replay = tripgate.start('dlq replay --source q --property wanted=yes --rate 50');
    await replay.until(async () => (await broker.entity('q')).active > 0);
    await broker.ask(`expire-locks q${DEAD}`);
    assert.equal(await replay.exited(), 0, replay.tail);
    assert.equal((await broker.entity('q')).active, 50);
    const { active, locked } = await broker.entity(`q${DEAD}`);
    assert.deepEqual([active, locked], [700, 0]);
  });

  test('purge asks on a terminal, and deletes only what it has counted', async (t) => {
    const { broker, tripgate, bury } = await serviceBus(t, '--queue q');
    await bury('q', mixed);
    const ask = async (count) => {
      const line = `'${binary('tripgate')}' dlq purge --source q`;
      const options = { env: tripgate.env, interactive: true };
      const terminal = start(t, '/usr/bin/script', ['-qec', line, '/dev/null'], options);
      await terminal.untilPrinted(new RegExp(`Delete ${count} from q/\\$DeadLetterQueue`));
      return terminal;
    };
    const declined = await ask(12);
    declined.write('\n');
    assert.equal(await declined.exited(), 1);
    const agreed = await ask(12);
    await bury('q', [{ body: 'late' }]);
    agreed.write(' Yes\n');
    assert.equal(await agreed.exited(), 0);
    assert.equal((await broker.entity(`q${DEAD}`)).active, 1);
  });
});

test('RabbitMQ', { skip: withoutRabbitMq }, async (t) => {
  const rabbit = await rabbitMq(t);
  const tripgate = commands(t, { TRIPGATE_URL: rabbit.url });
  const text = ({ body }) => String(body.content ?? body);

  await t.test('check consumes nothing, and creates no queue', async () => {
    const { source, dead } = await rabbit.queue();
    await rabbit.publish(source, [{ body: 'kept' }]);
    const { ca, client } = rabbit.tls;
    const tls = `--url ${rabbit.tlsUrl} --ca-file ${ca.certFile}`;
    for (const [line, status, expected] of [
      [`--source ${source} --dead-letter-address ${dead}`, 0, ''],
      [`--source ${source.split('/').pop()}`, 0, ''], // it is spelled out as /queues/NAME
      ['--source typo', 1, 'failed entity'],
      [`--source ${source} --dead-letter-address typo`, 1, 'failed entity'],
      ['--source /queues/typo', 1, 'failed entity'],
      [`--source ${source} --password wrong`, 1, 'failed credentials'],
      [`--source ${source} ${tls}`, 1, 'failed tls'],
      [`--source ${source} ${tls} --cert-file ${client.certFile} --key-file ${client.keyFile}`, 0, ''],
    ]) assert.equal(await tripgate.faults(line, status), expected, line);
    const [message] = await rabbit.take(source, 1);
    assert(message.first_acquirer && !message.delivery_count);
  });

  await t.test('send is durable and in order, and creates no queue', async () => {
    const { source } = await rabbit.queue();
    const input = range(500, String).join('\r\n');
    await tripgate.json(`send --to ${source} --lines --property k=v`, 0, { input });
    const messages = await rabbit.take(source, 500);
    assert.deepEqual(messages.map(text), range(500, String));
    assert(messages.every((m) => m.durable && m.application_properties.k === 'v'));
    await tripgate.refuses('send --to typo --body x', 1, /not-found/);
    await tripgate.refuses(`send --to ${source} --body x --delay 1m`, 2, /needs Service Bus/);
  });

  await t.test('dlq replays and purges, and says what it cannot do safely', async () => {
    const { source, dead } = await rabbit.queue();
    const other = await rabbit.queue();
    const application_properties = { DeadLetterReason: 'Bad', 'tripgate-source': source, k: 'v' };
    await rabbit.publish(dead, range(100, (i) => ({ body: String(i), application_properties })));
    const where = `--source ${source} --dead-letter-address ${dead}`;
    await tripgate.refuses(`dlq purge --yes --older-than 1h ${where}`, 2, /only Service Bus stamps/);
    await tripgate.refuses(`dlq replay ${where} --to /exchanges/amq.fanout`, 2, /several queues/);
    const astray = `dlq replay --source ${other.source} --dead-letter-address ${dead}`;
    const [{ done, foreign }] = await tripgate.json(astray);
    assert.deepEqual([done, foreign], [0, 100]);

    assert.equal((await tripgate.json(`dlq purge ${where} --yes --limit 10`))[0].done, 10);
    assert.equal((await tripgate.json(`dlq replay ${where}`))[0].done, 90);
    const messages = await rabbit.take(source, 90);
    assert.deepEqual(messages.map(text), range(90, (i) => String(10 + i)));
    assert.deepEqual(Object.keys(messages[0].application_properties).filter((name) => !/annotation/.test(name)), ['k', 'tripgate-replay']);
    assert.deepEqual(await rabbit.take(dead), []);
  });

  await t.test('dlq lists and filters what the broker dead-lettered, and keeps its order', async (t) => {
    const { source, dead } = await rabbit.queue();
    await rabbit.publish(source, range(6, (i) => ({ body: String(i), application_properties: { odd: i % 2 } })));
    const { url } = await httpService(t, () => REFUSAL);
    const receiver = commands(t, tripgate.env).start(`run --source ${source} --handler ${url} --dead-letter reject --concurrency 1 --cores 1`);
    await rabbit.untilHolding(dead, 6);
    await receiver.stop();
    const where = `--source ${source} --dead-letter-address ${dead}`;
    const list = async () => (await tripgate.json(`dlq list ${where} --messages`)).map(({ body }) => body);
    const order = await list();
    assert.deepEqual((await tripgate.json(`dlq list ${where}`))[0].reasons, { rejected: 6 });
    assert.deepEqual([order.length, await list()], [6, order]);
    assert.match((await tripgate.run(`dlq list ${where} --messages`)).stdout, /^Message\n/);
    assert.equal((await tripgate.json(`dlq replay ${where} --property odd=1 --reason rejected`))[0].done, 3);
    const replayed = await rabbit.take(source, 3);
    assert.deepEqual(replayed.map(text).sort(), ['1', '3', '5']);
    assert.deepEqual(Object.keys(replayed[0].message_annotations).filter((name) => /death/.test(name)), []);
    const left = await rabbit.take(dead, 3);
    assert.deepEqual(left.map(text), order.filter((body) => body % 2 === 0));
    assert(left.every((m) => !m.application_properties['tripgate-replay']), 'a classic queue needs no copies');
  });

  await t.test('no number of runs wears out what they pass in a quorum queue', async () => {
    const { source: shared, dead: overflow } = await rabbit.queue(1);
    const { source } = await rabbit.queue();
    await rabbit.publish(shared, range(20, (i) => ({
      body: String(i),
      message_id: `m${i}`,
      application_properties: { 'tripgate-source': i < 15 ? 'elsewhere' : source },
    })));
    const where = `--source ${source} --dead-letter-address ${shared}`;
    for (let i = 0; i < 4; i++) assert.equal((await tripgate.json(`dlq list ${where}`))[0].total, 5);
    for (const done of [5, 0, 0]) {
      const [tally] = await tripgate.json(`dlq replay ${where}`);
      assert.deepEqual([tally.done, tally.foreign], [done, 15]);
    }
    assert.deepEqual((await rabbit.take(shared, 15)).map((m) => m.message_id), range(15, (i) => `m${i}`));
    assert.deepEqual(await rabbit.take(overflow), []);
  });

  await t.test('a CC that names the source leads no copy back there, or anywhere else', async (t) => {
    const { source, dead } = await rabbit.queue();
    const other = await rabbit.queue();
    const name = (address) => address.split('/').pop();
    await rabbit.publish(source, [{
      body: 'x',
      message_id: 'first',
      message_annotations: { 'x-cc': [name(source), name(other.source)] },
      application_properties: { _AMQ_DUPL_ID: 'd' },
    }]);
    assert.equal((await rabbit.take(other.source, 1)).length, 1);
    // Two crashes wear it, so that its next failure is followed by a retry copy.
    const isCopy = ({ headers }) => calls.length > 3 && headers['tripgate-delivery-count'] === '1';
    const { url, calls } = await httpService(t, (call) =>
      calls.length < 3 ? new Promise(() => {}) : isCopy(call) ? REFUSAL : 500);
    const where = `--source ${source} --dead-letter-address ${dead}`;
    const receive = () => commands(t, tripgate.env).start(`run ${where} --handler ${url} --retry-delay 10ms`);
    for (const count of [1, 2]) {
      const doomed = receive();
      await doomed.until(() => calls.length === count);
      await doomed.stop('SIGKILL');
    }
    const receiver = receive();
    await rabbit.untilHolding(dead, 1);
    await receiver.stop();
    const request = ({ headers }) =>
      Object.entries(headers).filter(([header]) => !/attempt|delivery-count/.test(header)).sort();
    assert.deepEqual([calls.filter((call, i) => i > 2 && isCopy(call)).length, request(calls.at(-1))], [1, request(calls[0])]);

    assert.equal((await tripgate.json(`dlq replay ${where}`))[0].done, 1);
    assert.deepEqual(await rabbit.take(other.source), []);
    const [replayed, ...more] = await rabbit.take(source, 1);
    assert.equal(replayed.message_id, 'first');
    assert.deepEqual([JSON.parse(replayed.application_properties['tripgate-annotation-x-cc']).length, more], [2, []]);
  });

  await t.test('replay stops at the starting backlog while its messages come back', async (t) => {
    const { source, dead } = await rabbit.queue();
    const service = await httpService(t, () => REFUSAL);
    const application_properties = { 'tripgate-source': source };
    await rabbit.publish(dead, range(40, (i) => ({ body: String(i), application_properties })));
    const { start, json } = commands(t, { ...tripgate.env, TRIPGATE_DEAD_LETTER_ADDRESS: dead });
    await start(`run --source ${source} --handler ${service.url}`).untilLogged('connected');
    assert.equal((await json(`dlq replay --source ${source} --rate 100`))[0].done, 40);
  });
});
