// `dlq replay --repair`: what it changes, what it keeps, and that a bad command loses nothing.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import rhea from 'rhea';

import { DEAD, assertExit, bodies, commands, jsonLines, range, serviceBus } from './harness/commands.mjs';
import { httpService, tempDir, waitFor } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';

const REPLAY = ['dlq', 'replay', '--source', 'q', '--json'];
const message = (messageId, fields) => ({ messageId, body: Buffer.from(`old ${messageId}`), ...fields });

describe('a repair command', { concurrency: 2 }, () => {
  test('changes the body and nothing else, for a queue or a handler', async (t) => {
    const { tripgate, bury, peek, assertUnharmed } = await serviceBus(t, '--queue q');
    const rest = { subject: 'Bad', contentType: 'text/plain', correlationId: 'c' };
    const large = 'x'.repeat(200_000);
    await bury('q', [
      message('a', { ...rest, applicationProperties: { region: 'north' }, body: Buffer.from(`old\0${large}`) }),
      message('b'),
    ]);
    const repair = ['--repair', 'echo noise >&2; sed s/old/new/; printf " $TRIPGATE_MESSAGE_ID"'];
    assertExit(await tripgate.run([...REPLAY, ...repair, '--id', 'a']), 0);
    const [{ body, subject, contentType, correlationId, applicationProperties }] = await peek('q');
    assert.equal(String(body), `new\0${large} a`);
    assert.deepEqual({ subject, contentType, correlationId }, rest);
    assert.equal(applicationProperties.region, 'north');

    const seen = [];
    const { url } = await httpService(t, (request) => seen.push(String(request.body)) && 204);
    assertExit(await tripgate.run([...REPLAY, ...repair, '--handler', url]), 0);
    assert.deepEqual(seen, ['new b b']);
    await assertUnharmed(`q${DEAD}`, 0);
  });

  test('that fails, hangs, floods or prints nothing leaves its message as it was', async (t) => {
    const { tripgate, bury, peek, assertUnharmed } = await serviceBus(t, '--queue q');
    const faults = {
      fails: ['echo half; echo no luck >&2; exit 3', /exited with status 3: no luck/],
      accented: [`printf '${'€'.repeat(300)}' >&2; exit 3`, /exited with status 3: €€€/],
      dies: ['echo half; kill -9 $$', /ended by signal 9/],
      hangs: ['echo half; sleep 600', /did not finish within 3s/],
      floods: ['cat /dev/zero', /printed more than 1MiB/],
      chatters: ['cat /dev/zero >&2', /printed over 16MiB/],
      mute: [':', /printed nothing/],
    };
    await bury('q', [...Object.keys(faults), 'fine'].map((id) => message(id)));
    const cases = Object.entries(faults).map(([id, [script]]) => `${id}) ${script};;`);
    const repair = `case $TRIPGATE_MESSAGE_ID in ${cases.join(' ')} *) sed s/old/new/;; esac`;
    const limits = ['--handler-timeout', '3s', '--max-message-size', '1MiB'];
    const replay = assertExit(await tripgate.run([...REPLAY, '--repair', repair, ...limits]), 1);
    for (const [, complaint] of Object.values(faults)) assert.match(replay.stderr, complaint);
    assert.deepEqual(jsonLines(replay).map(({ done, failed }) => [done, failed]), [[1, 7]]);
    assert.deepEqual(bodies(await peek('q')), ['new fine']);
    assert.deepEqual(bodies(await peek(`q${DEAD}`)), Object.keys(faults).map((id) => `old ${id}`));
    await assertUnharmed(`q${DEAD}`, 7);

    const started = join(tempDir(), 'started');
    const hanging = tripgate.start([...REPLAY, '--repair', `: >${started}; sleep 600`, '--concurrency', 2]);
    await hanging.until(() => existsSync(started), 'the command ran');
    hanging.signal('SIGINT');
    await hanging.exited();
    assert.equal(jsonLines(hanging)[0].unreached, 7);
    await assertUnharmed(`q${DEAD}`, 7);
    assertExit(await tripgate.run([...REPLAY, '--repair', ' ']), 2, /--repair/);
  });

  test('keeps a session in order, and behind its message that fails', async (t) => {
    const { tripgate, sdk, bury, assertUnharmed } = await serviceBus(t, '--session-queue q');
    await bury('q', range(6, (n) => message(`${n}`, { sessionId: 's' })), () => sdk.acceptSession('q', 's'));
    const repair = 'case $TRIPGATE_MESSAGE_ID in 0) sleep 0.2;; 3) exit 1;; esac; sed s/old/new/';
    const [{ done, failed, held_back }] = jsonLines(await tripgate.run([...REPLAY, '--repair', repair]));
    assert.deepEqual([done, failed, held_back], [3, 1, 2]);
    const session = await sdk.acceptSession('q', 's');
    assert.deepEqual(bodies(await session.peekMessages(9)), ['new 0', 'new 1', 'new 2']);
    await assertUnharmed(`q${DEAD}`, 3);
  });

  test("keeps a body's type, on a plain broker", async (t) => {
    const broker = await loadgen(t, 'serve', ['--plain', '--queue', 'q', '--queue', 'dead']);
    const where = { host: '127.0.0.1', port: broker.port, reconnect: false };
    const connection = rhea.create_container().connect(where).on('disconnected', () => {});
    t.after(() => connection.close());
    const sent = ['old', { a: 'old' }, Buffer.from('old'), 'latin', { a: 1 }, rhea.message.data_section(Buffer.from('old'))];
    connection.open_sender('dead').once('sendable', ({ sender }) => sent.forEach((body) => sender.send({ body })));
    const replayed = [];
    connection.open_receiver('q').on('message', ({ message: { body } }) => replayed.push(body));
    await waitFor(async () => (await broker.entity('dead')).active === sent.length, 'the dead letters');

    const flags = ['--url', broker.address, '--dead-letter-address', 'dead', '--assume-source'];
    const repair = ['--repair', "LC_ALL=C sed 's/old/new/; s/latin/\\xe9/'"];
    const { stderr } = assertExit(await commands(t, {}).run([...REPLAY, ...flags, ...repair]), 1);
    assert.match(stderr, /stays: its body is made of AMQP values[^]*stays: .*not UTF-8/);
    await waitFor(() => replayed.length === 4, 'the repaired messages');
    assert.deepEqual(replayed.slice(0, 3), ['new', Buffer.from('new'), { a: 1 }]);
    assert.deepEqual(replayed[3].content, Buffer.from('new'));
    assert.equal((await broker.entity('dead')).active, 2);
  });
});
