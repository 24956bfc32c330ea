// The exec and worker handlers, with real processes, and rhea as the broker.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';

import rhea from 'rhea';

import { binary, run, start, tempDir, waitFor } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { request } from './harness/operations.mjs';
import { ioSkips, receiver, stopCleanly } from './harness/rhea.mjs';

const UNRULY = fileURLToPath(new URL('fixtures/unruly_worker.py', import.meta.url));
const PARENT = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
/** Properties of a retry copy, which no handler is shown. */
const RETRIED = { 'tripgate-attempt': 2, 'tripgate-original-id': 'm' };
const { data_section: data, data_sections: parts, sequence_section: sequence } = rhea.message;

const textOf = (path) => (existsSync(path) ? readFileSync(path, 'utf8') : '');
const linesOf = (path) => textOf(path).split('\n').slice(0, -1);

/** Our children, zombies included. */
function childrenOf({ pid }) {
  const parentOf = (name) => {
    try {
      return Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${name}/status`, 'utf8'))[1]);
    } catch {
      return undefined;
    }
  };
  return readdirSync('/proc').filter((name) => /^\d+$/.test(name) && parentOf(name) === pid);
}

/** An orphan may stay a zombie, where the first process does not wait for it. */
function untilDead(pid) {
  const isDead = () => {
    try {
      return /^State:\s*Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'));
    } catch {
      return true;
    }
  };
  return waitFor(isDead, `process ${pid} to end`);
}

/** The body is a script, which runs in a folder of its own. */
async function scripted(t, io, ...flags) {
  const dir = tempDir();
  const handler = `exec:cd ${dir}; echo $TRIPGATE_ATTEMPT >>attempts; . /dev/stdin`;
  const rig = await receiver(t, io, handler, ...flags);
  const attempts = () => {
    const seen = linesOf(join(dir, 'attempts')).join(' ');
    writeFileSync(join(dir, 'attempts'), '');
    return seen;
  };
  return { ...rig, dir, attempts };
}

async function unruly(t, io, ...flags) {
  const journal = join(tempDir(), 'journal');
  const handler = `worker:python3 ${UNRULY} ${journal}`;
  const rig = await receiver(t, io, handler, '--workers', 1, '--concurrency', 8, ...flags);
  const calls = () => linesOf(journal).map((line) => JSON.parse(line));
  const attempts = (id) =>
    calls().flatMap((call) => (call.id === id ? call.attempt : [])).join(' ');
  return { ...rig, journal, calls, attempts };
}

for (const [io, skip] of Object.entries(ioSkips)) {
  describe(`the exec handler on ${io}`, { skip, concurrency: 2 }, () => {
    test('gives every kind of body on standard input, byte for byte', async (t) => {
      const file = join(tempDir(), 'body');
      const { tripgate, settle } = await receiver(t, io, `exec:cat >${file}`);
      const large = randomBytes(3_000_000);
      for (const [body, expected] of [
        [data(large), large],
        [data(Buffer.alloc(0)), ''],
        [parts([Buffer.from('ab'), Buffer.from('\0c')]), 'ab\0c'],
        ['café', 'café'],
        [{ total: 42 }, '{"total":42}'],
        [sequence([1, 'two']), '[1,"two"]'],
        [null, ''],
      ]) {
        assert.equal(await settle({ body }), 'accepted');
        assert(readFileSync(file).equals(Buffer.from(expected)), textOf(file).slice(0, 80));
      }
      await stopCleanly(tripgate);
    });

    test('gives metadata in the environment, where it stays text', async (t) => {
      const { tripgate, settle, dir } = await scripted(t, io);
      const awkward = `$(touch a) \`touch b\`; '"\r\n café`;
      const properties = { note: awkward, 'a/b=c': 1, zero: 'a\0b', 'Diagnostic-Id': PARENT };
      const message = { message_id: 17, subject: awkward, application_properties: { ...RETRIED, ...properties } };
      assert.equal(await settle({ ...message, body: 'env -0 >env' }), 'accepted');
      const pairs = textOf(join(dir, 'env')).split('\0').map((pair) => pair.split(/=(.*)/s));
      const env = Object.fromEntries(pairs);
      assert.deepEqual(readdirSync(dir).sort(), ['attempts', 'env']);
      assert.equal(env.TRIPGATE_MESSAGE_ID, '17');
      assert.equal(env.TRIPGATE_SOURCE, 'orders');
      assert.equal(env.TRIPGATE_SUBJECT, awkward);
      assert.equal(env.TRIPGATE_PROPERTY_note, awkward);
      assert.equal(env.TRIPGATE_PROPERTY_zero, undefined);
      assert.equal(env.TRIPGATE_SESSION_ID, undefined);
      assert.equal(env.TRACEPARENT, PARENT);
      assert.deepEqual(JSON.parse(env.TRIPGATE_METADATA), {
        ...{ size: 11, attempt: 1, delivery_count: 1, source: 'orders', id: '17', subject: awkward },
        ...{ traceparent: PARENT, properties },
      });

      const withNotes = (size) => ({ application_properties: { notes: 'x'.repeat(size) } });
      assert.equal(await settle(withNotes(120_000)), 'accepted');
      assert.match(await settle(withNotes(140_000)), /MetadataTooLarge/);
      await stopCleanly(tripgate);
    });

    test('turns exit codes and answers into verdicts', async (t) => {
      const { tripgate, settle, attempts } = await scripted(t, io, '--verdict', '3,10-12=discard');
      let marks = 0;
      const once = (script) => `[ -e ${++marks} ] && exit; : >${marks}; ${script}`;
      const say = (answer) => `echo '${answer}' >&3`;
      assert.equal(await settle({ body: once(say('throttled {"retry_after":0.3}')) }), 'accepted');
      assert.equal(attempts(), '1 1');
      await tripgate.untilLogged(/tried again in 300ms.*throttles/);
      for (const [body, tries, outcome] of [
        ['echo dead-letter; echo dead-letter >&2', '1', /accepted/],
        ['echo no stock >&2; exit 65', '1', /Exit65.*no stock|no stock.*Exit65/],
        ['exit 1', '1 2', /MaxRetriesExceeded/],
        ['exit 11', '1', /accepted/],
        [`${say('complete')}; kill -9 $$`, '1 2', /Signal9/],
        ...['exit 69', 'exit 75', '/', 'no-such-command', say('unavailable'), say('cancelled')].map(
          (script) => [once(script), '1 1', /accepted/],
        ),
        [`${say('handoff')}; exit 1`, '1', /accepted/],
        ['printf Discard >&3; exit 1', '1', /accepted/],
        [say('retry {"description":"busy"}'), '1 2', /busy/],
        [`${say('{"reason":"My","description":"%s é"}')}; exit 65`, '1', /My.*%s é|%s é.*My/],
        [say('fine'), '1 2', /BadVerdict/],
        [say('complete {"reason":'), '1 2', /BadReply/],
        [say('complete {"results":[{"index":0,"verdict":"dead-letter"}]}'), '1 2', /give --batch/],
        [say('throttled {"retry_after":"soon"}'), '1 2', /number of seconds/],
      ]) {
        assert.match(await settle({ body }), outcome, body);
        assert.equal(attempts(), tries, body);
      }
      assert.match((await tripgate.untilLogged(/^\[\d+\] no stock$/)).event, /handler_output/);
      await tripgate.until(() => childrenOf(tripgate).length === 0, 'it reaped every child');
      await stopCleanly(tripgate);
    });

    test('charges one try for a flood, and nothing for an unread body', async (t) => {
      const { tripgate, settle, attempts } = await scripted(t, io);
      for (const [flood, kind] of [
        ['yes "$(printf %99s)."', /OutputFlood/],
        ['cat /dev/zero >&2', /OutputFlood/],
        ['cat /dev/zero >&3', /BadReply/],
      ]) {
        assert.equal(await settle({ body: `[ $TRIPGATE_ATTEMPT = 2 ] || ${flood}` }), 'accepted');
        assert.equal(attempts(), '1 2');
        await tripgate.untilLogged(kind);
      }
      assert(tripgate.logged('handler_output').length < 10_000);
      assert.equal(await settle({ body: `exit\n${'#\n'.repeat(1_000_000)}` }), 'accepted');
      await stopCleanly(tripgate);
    });

    test('kills a command that hangs, with what it started', async (t) => {
      const { tripgate, settle, attempts, dir } = await scripted(t, io, '--handler-timeout', '2s');
      const hang =
        '[ $TRIPGATE_ATTEMPT = 2 ] && exit; trap "" TERM; sleep 600 & echo $! >pid; wait';
      assert.equal(await settle({ body: hang }), 'accepted');
      assert.equal(attempts(), '1 2');
      await tripgate.untilLogged(/Timeout/);
      await untilDead(linesOf(join(dir, 'pid'))[0]);
      await stopCleanly(tripgate);
    });

    test('lets a running command finish when stopped, but not for ever', async (t) => {
      for (const finishes of [true, false]) {
        const limit = ['--stop-timeout', finishes ? '1m' : '100ms'];
        const { tripgate, send, dir } = await scripted(t, io, ...limit);
        const delivery = send({ body: 'echo $$ >pid; until [ -e go ]; do sleep 0.02; done' });
        const pid = await tripgate.until(() => linesOf(join(dir, 'pid'))[0], 'it ran');
        tripgate.signal('SIGINT');
        await tripgate.untilLogged('stopping');
        if (finishes) writeFileSync(join(dir, 'go'), '');
        await tripgate.exited();
        assert.equal(delivery.remote_state?.constructor.composite_type === 'accepted', finishes);
        await untilDead(pid);
      }
    });
  });

  describe(`the worker handler on ${io}`, { skip, concurrency: 2 }, () => {
    test('passes metadata and verdicts, and takes no print for one', async (t) => {
      const { tripgate, settle, calls, attempts } = await unruly(t, io);
      const say = (id, body, properties = {}) =>
        settle({ message_id: id, subject: 'say', body, application_properties: properties });
      assert.equal(await say('a', 'throttled {"retry_after":0.3}', { once: true }), 'accepted');
      await tripgate.untilLogged(/tried again in 300ms.*throttles/);
      assert.equal(attempts('a'), '1 1');
      assert.match(await say('b', 'dead-letter {"reason":"Mine","description":null}'), /Mine/);
      assert.match(await say('c', 'retry'), /MaxRetriesExceeded/);
      assert.match(await say('d', ''), /BadVerdict/);
      for (const verdict of ['discard', 'HANDOFF', 'handoff {"job_id":"j","expected_in":"?"}']) {
        assert.equal(await say('e', verdict), 'accepted');
      }
      assert.equal(attempts('e'), '1 1 1');
      for (const subject of ['stray', 'twice', 'early', 'plain']) {
        const body = data(Buffer.alloc(3_000_000, '\n'));
        assert.equal(await settle({ message_id: subject, subject, body }), 'accepted');
        assert.equal(attempts(subject), '1');
      }
      const properties = { 'http://a/b\r\n': 'x\r\n\0é', count: 3 };
      const fields = { correlation_id: 7, group_id: 's', application_properties: { ...properties, ...RETRIED } };
      assert.equal(await settle({ ...fields, body: { a: 1 } }), 'accepted');
      assert.deepEqual(calls().at(-1), {
        ...{ call: calls().length, size: 7, attempt: 1, source: 'orders', pid: calls()[0].pid },
        delivery_count: 1,
        ...{ content_type: 'application/json', session_id: 's', correlation_id: '7', properties },
      });
      const huge = { application_properties: { notes: '\0'.repeat(200_000) } };
      assert.match(await settle(huge), /MetadataTooLarge/);
      await stopCleanly(tripgate);
      await untilDead(calls()[0].pid);
    });

    for (const [subject, body, tries, outcome] of [
      ['crash', '', '1 2', /Exit1.*out of luck/],
      ['exit', '65', '1', /Exit65/],
      ['hang', '', '1 2', /Timeout/],
      ['flood', '1', '1 2', /OutputFlood/],
      ['flood', '3', '1 2', /BadReply/],
      ['junk', '', '1 2', /BadReply/],
      ['retire', '', '1', /accepted/],
    ]) {
      test(`charges the calls around "${subject}${body && ` ${body}`}" nothing`, async (t) => {
        const limit = subject === 'hang' ? ['--handler-timeout', '3s'] : [];
        const control = join(tempDir(), 'control');
        const rig = await unruly(t, io, '--control', control, ...limit);
        const isAmbiguous = subject !== 'hang' && subject !== 'retire';
        const ids = ['a', 'b', 'culprit', 'c', 'd', 'e'];
        const deeds = { a: { subject: 'wait' }, culprit: { subject, body } };
        const sent = ids.map((id) => rig.send({ message_id: id, ...deeds[id] }));
        // Until all have come, or the culprit's second try could get ahead of the last three.
        const inFlight = async () => JSON.parse((await request(control, '/status')).body).messages.in_flight;
        await rig.tripgate.until(async () => (await inFlight()) === ids.length, 'all were called');
        writeFileSync(`${rig.journal}.go`, '');
        for (const [i, id] of ids.entries()) {
          assert.match(await rig.outcome(sent[i]), id === 'culprit' ? outcome : /accepted/);
          // A death among other calls is free, and the culprit is then called again, alone.
          const expected = id === 'culprit' ? `^${isAmbiguous ? '(1 )?' : ''}${tries}$` : '^1$';
          assert.match(rig.attempts(id), new RegExp(expected), id);
        }
        await Promise.all(linesOf(`${rig.journal}.pids`).map(untilDead));
        await stopCleanly(rig.tripgate);
        assert.deepEqual(rig.tripgate.logged(/^Message [a-e] /), []);
      });
    }

    test('times a call from its turn, not from when it was queued', async (t) => {
      const { tripgate, send, outcome, calls } = await unruly(t, io, '--handler-timeout', '3s');
      const sent = Array.from({ length: 8 }, () => send({ subject: 'slow', body: '0.5' }));
      for (const delivery of sent) assert.equal(await outcome(delivery), 'accepted');
      assert.deepEqual(calls().map(({ call }) => call), [1, 2, 3, 4, 5, 6, 7, 8]);
      await stopCleanly(tripgate);
    });

    test('spreads calls over its processes', async (t) => {
      const flags = ['--workers', 3, '--concurrency', 3];
      const { tripgate, send, outcome, calls } = await unruly(t, io, ...flags);
      await tripgate.until(() => childrenOf(tripgate).length === 3, 'three processes');
      const sent = [1, 2, 3].map(() => send({ subject: 'slow', body: '1' }));
      for (const delivery of sent) assert.equal(await outcome(delivery), 'accepted');
      assert.equal(new Set(calls().map(({ pid }) => pid)).size, 3);
      await stopCleanly(tripgate);
    });

    test('charges nothing while it cannot start, and backs off', async (t) => {
      const dir = tempDir();
      const handler = `worker:cd ${dir}; cat ready || exit 1; python3 ${UNRULY} journal`;
      const { tripgate, send, outcome } = await receiver(t, io, handler, '--log-level', 'debug');
      const delivery = send({});
      await tripgate.untilLogged(/no attempt is spent.*Exit1.*No such file/, 3);
      assert.match((await tripgate.untilLogged('worker_ended', 4)).message, /in [45]\d\dms/);
      writeFileSync(join(dir, 'ready'), '');
      assert.equal(await outcome(delivery), 'accepted');
      assert.equal(JSON.parse(textOf(join(dir, 'journal'))).attempt, 1);
      await stopCleanly(tripgate);
    });

    test('times out a process that never reads, and kills it at the end', async (t) => {
      const limit = ['--handler-timeout', '200ms'];
      const { tripgate, settle } = await receiver(t, io, 'worker:exec sleep 600', ...limit);
      assert.match(await settle({ body: 'x'.repeat(1_000_000) }), /MaxRetriesExceeded/);
      await tripgate.untilLogged('worker_ended', 2);
      const pid = await tripgate.until(() => childrenOf(tripgate).at(-1), 'a new process');
      await stopCleanly(tripgate);
      await untilDead(pid);
    });
  });
}

test('a command inherits no secret, descriptor, signal setting, pinning or group', async (t) => {
  const dir = tempDir();
  const broker = await loadgen(t, 'load', ['--count', 1, '--queue', 'q']);
  const handler = `exec:cd ${dir}; env >env; (cat /proc/self/status; ls /proc/self/fd) >report`;
  const secrets = { TRIPGATE_CONNECTION_STRING: broker.address, AZURE_CLIENT_SECRET: 's3cret' };
  const env = { ...secrets, MINE: 1 };
  const flags = [binary('tripgate'), 'run', '--source', 'q', '--handler', handler];
  const tripgate = start(t, '/usr/bin/env', ['--ignore-signal=CHLD,HUP', ...flags], { env });
  assert.equal((await broker.result()).completed, 1);
  await stopCleanly(tripgate);

  assert.match(textOf(join(dir, 'env')), /^MINE=1$/m);
  assert.doesNotMatch(textOf(join(dir, 'env')), /SharedAccessKey|s3cret/);
  const report = textOf(join(dir, 'report'));
  const field = (text, name) => new RegExp(`^${name}:\\s*(\\S+)`, 'm').exec(text)[1];
  const ours = textOf('/proc/self/status');
  assert.equal(field(report, 'Cpus_allowed_list'), field(ours, 'Cpus_allowed_list'));
  assert.notEqual(field(report, 'NSpgid'), field(ours, 'NSpgid'));
  // The C library keeps signals 32 and 33 for itself.
  for (const mask of ['SigBlk', 'SigIgn']) {
    assert.equal(BigInt(`0x${field(report, mask)}`) & ~(3n << 31n), 0n, mask);
  }
  assert.deepEqual(report.match(/^\d+$/gm), ['0', '1', '2', '3', '4']); // ls has one of its own
});

test('workers on two cores keep sessions in order', async (t) => {
  const load = ['--count', 3000, '--session-queue', 'q', '--sessions', 16];
  const broker = await loadgen(t, 'load', load);
  const journal = join(tempDir(), 'journal');
  const tripgate = start(t, 'tripgate', [
    ...['run', '--connection-string', broker.address, '--source', 'q', '--sessions'],
    ...['--cores', 2, '--workers', 3, '--concurrency', 16, '--prefetch', 64],
    ...['--handler', `worker:python3 ${UNRULY} ${journal}`],
  ]);
  const { completed, balanced } = await broker.result();
  assert.deepEqual([completed, balanced, linesOf(journal).length], [3000, true, 3000]);
  assert.equal(childrenOf(tripgate).length, 3);
  await stopCleanly(tripgate);
});

test('dead letters can be replayed into a worker', async (t) => {
  const broker = await loadgen(t, 'serve', ['--queue', 'q']);
  const where = ['--connection-string', broker.address, '--source', 'q'];
  const sent = await run(t, 'tripgate', ['send', ...where], { input: 'order' });
  assert.equal(sent.status, 0, sent.tail);
  const tripgate = start(t, 'tripgate', ['run', ...where, '--handler', 'exec:exit 65']);
  const deadLetters = async () => (await broker.entity('q/$DeadLetterQueue')).active;
  await tripgate.until(deadLetters, 'a dead letter');
  await stopCleanly(tripgate);

  const journal = join(tempDir(), 'journal');
  const handler = ['--handler', `worker:python3 ${UNRULY} ${journal}`, '--workers', 2];
  const replay = await run(t, 'tripgate', ['dlq', 'replay', ...where, ...handler]);
  assert.deepEqual([replay.status, await deadLetters()], [0, 0], replay.tail);
  assert.equal(JSON.parse(textOf(journal)).size, 5);
});

test('a DataContract string is unwrapped only on request', async (t) => {
  const prefix = '@\x06string\x083http://schemas.microsoft.com/2003/10/Serialization/\x99\x07';
  const wrapped = Buffer.from(`${prefix}{"a":1}`, 'latin1');
  const file = join(tempDir(), 'body');
  for (const [flags, expected] of [[[], wrapped], [['--unwrap-data-contract'], '{"a":1}']]) {
    const { tripgate, settle } = await receiver(t, 'auto', `exec:cat >${file}`, ...flags);
    assert.equal(await settle({ body: data(wrapped) }), 'accepted');
    assert.deepEqual(readFileSync(file), Buffer.from(expected));
    await stopCleanly(tripgate);
  }
});

test('settings that cannot work are refused at the start', async (t) => {
  const common = ['run', '--url', 'amqp://127.0.0.1:1', '--source', 'q', '--dead-letter', 'reject'];
  for (const [complaint, ...flags] of [
    [/a command must follow exec:/, 'exec: '],
    [/--workers is for/, 'exec:true', '--workers', 2],
    [/more than --concurrency 8/, 'worker:true', '--workers', 9],
    [/each core needs a process/, 'worker:true', '--workers', 1, '--cores', 2],
    [/not an exit code/, 'exec:true', '--verdict', '404=discard'],
    [/--health-url must be http/, 'exec:true', '--health-url', 'ftp://127.0.0.1/'],
  ]) {
    const { status, stderr } = await run(t, 'tripgate', [...common, '--handler', ...flags]);
    assert.equal(status, 2);
    assert.match(stderr, complaint);
  }
});
