// Every option that the manual marks as secret, and every place where one could show.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { freePort, httpService, run, start, tempDir } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { request, words } from './harness/operations.mjs';

const SECRET = 'T0PS3CRET';

/** Peers that refuse, since errors are what tends to quote. Each scene is [secrets, flags, event]. */
const scenes = ({ closed, refusing, broker, keyless, entra }) => ({
  'a URL and a proxy': [
    { url: `amqp://me:${SECRET}@127.0.0.1:${closed}`, proxy: `http://me:${SECRET}@127.0.0.1:${closed}` },
    '--handler accept --dead-letter reject', 'connect_failed'],
  'a password': [
    { password: SECRET },
    `--url amqp://127.0.0.1:${closed} --user me --handler accept --dead-letter reject`, 'connect_failed'],
  'a key': [
    { 'connection-string': `Endpoint=sb://127.0.0.1:${closed};SharedAccessKeyName=k;SharedAccessKey=${SECRET}` },
    '--handler accept', 'connect_failed'],
  'a client secret': [
    { 'connection-string': keyless, 'client-secret': SECRET },
    `--handler accept --authority-host ${entra} --tenant-id t --client-id c`, /HTTP 503/],
  'an identity header': [
    { 'connection-string': keyless, 'identity-header': SECRET },
    `--handler accept --identity-endpoint ${entra}`, /HTTP 503/],
  'a token command': [
    { 'connection-string': keyless, 'token-command': `sleep 9 # ${SECRET}` },
    '--handler accept --token-timeout 10ms', /--token-command did not finish/],
  "a handler's token command": [
    { 'connection-string': broker, 'handler-token-command': `exit 1 # ${SECRET}` },
    `--handler ${refusing}`, /token-command/],
  'a handler and webhooks': [
    {
      'connection-string': broker,
      handler: `${refusing.replace('//', `//me:${SECRET}@`)}/?code=${SECRET}`,
      'handler-header': `X-Key: ${SECRET}`,
      notify: `${refusing}/${SECRET}`,
      'notify-slack': `${refusing}/${SECRET}`,
      'notify-teams': `${refusing}/?sig=${SECRET}`,
      'notify-proxy': refusing.replace('//', `//me:${SECRET}@`),
    },
    '--breaker-consecutive 1', 'notify_failed'],
  'a health URL': [
    { 'connection-string': broker, 'health-url': `${refusing}/?code=${SECRET}` },
    '--handler accept', /answered 400/],
  'an inbox': [
    { 'connection-string': broker, inbox: `postgresql://me:${SECRET}@127.0.0.1:${closed}/db` },
    '--handler accept', /refused/],
});

const variable = (name) => `TRIPGATE_${name.toUpperCase().replaceAll('-', '_')}`;

async function peers(t) {
  const { address } = await loadgen(t, 'load', words('--queue q --count 5'));
  const echo = ({ headers }) => JSON.stringify({ error: `not ${headers['x-identity-header'] ?? SECRET}` });
  return {
    closed: await freePort(),
    refusing: (await httpService(t, ({ id }) => (id ? 503 : 400))).url,
    entra: (await httpService(t, (call) => ({ status: 503, body: echo(call) }))).url,
    broker: address,
    keyless: address.replace(/;SharedAccessKey(Name)?=[^;]*/g, ''),
  };
}

const ALL = scenes({ refusing: '' });

test('the scenes below have every secret option', async (t) => {
  const manual = (await run(t, 'tripgate', ['help', 'markdown'])).stdout;
  const marked = [...manual.matchAll(/^\| `--([a-z-]+)[ `].* Secret\./gm)].map(([, name]) => name);
  const covered = Object.values(ALL).flatMap(([secrets]) => Object.keys(secrets));
  assert.deepEqual(new Set(covered), new Set(marked));
});

describe('the log, metrics, status and ps show nothing of', { concurrency: 3 }, () => {
  for (const name of Object.keys(ALL)) {
    test(name, async (t) => {
      const [secrets, flags, event] = scenes(await peers(t))[name];
      const socket = join(tempDir(), 'control');
      const tripgate = start(t, 'tripgate', [
        ...words(`run --source q --cores 1 --log-level debug --metrics 127.0.0.1:0 --control ${socket} ${flags}`),
        ...Object.entries(secrets).flatMap(([option, value]) => [`--${option}`, value]),
      ]);
      const port = Number(/:(\d+)\/metrics/.exec((await tripgate.untilLogged('metrics_listening')).message)[1]);
      await tripgate.untilLogged(event);
      const shown = [
        readFileSync(`/proc/${tripgate.pid}/cmdline`, 'utf8'),
        (await request(port, '/metrics')).body,
        (await request(port, '/readyz')).body,
        (await request(socket, '/status')).body,
      ];
      await tripgate.stop();
      for (const text of [...shown, tripgate.stdout, tripgate.stderr]) {
        assert.doesNotMatch(text, new RegExp(`${SECRET}|SharedAccessKey=`, 'i'));
      }
    });
  }
});

test("a handler's process inherits no variable that can hold a secret", async (t) => {
  const { broker, refusing } = await peers(t);
  const file = join(tempDir(), 'environment');
  const env = {
    [variable('connection-string')]: broker,
    [variable('handler')]: `exec:env > ${file}.$$ && mv ${file}.$$ ${file} # ${SECRET}`,
    [variable('notify')]: `${refusing}/${SECRET}`,
    AZURE_CLIENT_SECRET: SECRET,
    IDENTITY_HEADER: SECRET,
    HARMLESS: 'kept',
  };
  await start(t, 'tripgate', words('run --source q'), { env }).until(() => existsSync(file));
  const inherited = readFileSync(file, 'utf8');
  assert.match(inherited, /^HARMLESS=kept$/m);
  assert.doesNotMatch(inherited, new RegExp(`${SECRET}|SharedAccessKey`));
});

test('PGPASSWORD is withheld from child processes if, and only if, the inbox signs in with it', async (t) => {
  const { closed, keyless } = await peers(t);
  for (const [inbox, expected] of [
    [[], SECRET],
    [['--inbox', `postgresql://me:own@127.0.0.1:${closed}/db`], SECRET],
    [['--inbox', `postgresql://me@127.0.0.1:${closed}/db`], ''],
  ]) {
    // The child is a token command, since no handler is called while the inbox is down.
    const file = join(tempDir(), 'seen');
    const command = `printf %s "$PGPASSWORD" > ${file}.$$ && mv ${file}.$$ ${file}`;
    const flags = [...words('run --source q --handler accept --token-command'), command, ...inbox];
    const env = { [variable('connection-string')]: keyless, PGPASSWORD: SECRET };
    await start(t, 'tripgate', flags, { env }).until(() => existsSync(file));
    assert.equal(readFileSync(file, 'utf8'), expected, `${inbox}`);
  }
});
