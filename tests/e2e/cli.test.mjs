// The command line as a user meets it: help, mistakes, secrets and signals. The broker is rhea.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import net from 'node:net';
import { join } from 'node:path';
import { text as readAll } from 'node:stream/consumers';
import test from 'node:test';

import rhea from 'rhea';

import {
  binary, certificates, freePort, fullPipe, httpService, run, start, tempDir,
} from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';

const SECRET = 'hunter2';
const words = (line) => line.split(' ').filter(Boolean);

/** Knows the user `app`, and the address `orders`, which holds one message. */
async function broker(t, tls) {
  const container = rhea.create_container();
  container.sasl_server_mechanisms.enable_plain((user, password) => user === 'app' && password === SECRET);
  const self = { accepted: 0, connections: 0 };
  let sent = false;
  container.on('sender_open', ({ sender }) => {
    if (sender.source.address === 'orders') sender.set_source(sender.source);
    else sender.close({ condition: 'amqp:not-found', description: 'no such node' });
  });
  container.on('sendable', ({ sender }) => {
    if (!sent) sender.send({ message_id: 'only', body: `private ${SECRET}` });
    sent = true;
  });
  container.on('accepted', () => self.accepted++);
  for (const event of ['disconnected', 'error', 'protocol_error']) container.on(event, () => {});
  const server = container.listen({
    host: '127.0.0.1',
    port: 0,
    ...(tls && { transport: 'tls', key: tls.key, cert: tls.cert }),
  });
  server.on('connection', () => self.connections++);
  t.after(() => server.close());
  await once(server, 'listening');
  self.url = (login = `app:${SECRET}@`) =>
    `amqp${tls ? 's' : ''}://${login}127.0.0.1:${server.address().port}`;
  return self;
}

const receive = (t, url, flags = '', options = {}) =>
  start(t, 'tripgate', words(`run --url ${url} --source orders --handler accept ${flags}`), options);

test('help and version', async (t) => {
  for (const line of ['--help', 'help']) {
    const { status, stdout } = await run(t, 'tripgate', words(line));
    assert.equal(status, 0);
    assert.match(stdout, /^ {2}dlq replay +Move dead letters/m);
    const lines = stdout.split('\n');
    assert(lines.length <= 48 && lines.every((each) => each.length <= 80), 'it fits two screens');
  }
  for (const line of ['help run', 'run --source q -h']) {
    const { status, stdout } = await run(t, 'tripgate', words(line));
    assert.equal(status, 0);
    assert.match(stdout, /Most used:\n {2}--url [^]*--breaker-window DURATION +\(default 2m; /);
  }
  const unknown = await run(t, 'tripgate', words('help stauts'));
  assert.deepEqual([unknown.status, unknown.stdout], [2, '']);
  assert.match(unknown.stderr, /unknown command stauts/);
  assert.match((await run(t, 'tripgate', ['--version'])).stdout, /^tripgate \d+\.\d+\.\d+\n$/);
});

test('docs/options.md is current', async (t) => {
  const page = readFileSync(new URL('../../docs/options.md', import.meta.url), 'utf8');
  const { stdout } = await run(t, 'tripgate', ['help', 'markdown']);
  assert(page === stdout, 'run: tripgate help markdown > docs/options.md');
});

test('a mistake exits 2, is named, and gives no secret away', async (t) => {
  const url = `amqp://app:${SECRET}@127.0.0.1:${await freePort()}`;
  const sound = `run --url ${url} --source q --handler accept`;
  const http = `${sound} --dead-letter reject --handler http://127.0.0.1:${await freePort()}`;
  const mistakes = [
    ['', /give a command/],
    ['ran', /unknown command ran/],
    [url, /give a command/],
    [`run ${url}`, /unexpected argument/],
    [`run --url ${url} --source q`, /--handler is required/],
    [`run --url ${url} --handler accept`, /--source/],
    ['run --source q --handler accept', /--url/],
    [`${sound} --pasword=${SECRET}`, /--pasword; did you mean --password\?/],
    [`${sound} --breaker-break 60`, /--breaker-break: "60" .*ms, s, m/],
    [`${sound} --concurrency 2 --cores 3`, /--cores 3/],
    [`${sound} --url ftp://app:${SECRET}@127.0.0.1`, /--url/],
    [`${sound} --url amqp://app:${SECRET}@127.0.0.1:99999`, /--url/],
    [`${sound} --url ${url.replace('amqp', 'amqps')} --ca-file /missing.pem`, /missing\.pem/],
    [`${sound} --handler gopher://${SECRET}@127.0.0.1`, /--handler/],
    [http.replace('--dead-letter reject', ''), /--dead-letter-address.*--dead-letter reject/],
    [`${http} --handler-header ${SECRET}`, /--handler-header/],
    [`${http} --verdict 404=perhaps`, /--verdict/],
    [sound, /TRIPGATE_PREFETCH: "many"/, { TRIPGATE_PREFETCH: 'many' }],
  ];
  for (const [line, expected, env] of mistakes) {
    await t.test(expected.source, async () => {
      const { status, stdout, stderr } = await run(t, 'tripgate', words(line), { env });
      assert.match(stderr, expected);
      assert.match(stderr, /^tripgate: .*\n$/);
      assert(!stderr.includes(SECRET), stderr);
      assert.deepEqual([status, stdout], [2, '']);
    });
  }
});

test('a wrong password exits 1 and says so', async (t) => {
  const receiver = receive(t, (await broker(t)).url(`app:not-${SECRET}@`));
  assert.equal(await receiver.exited(), 1);
  assert.match(receiver.stderr, /password/);
  assert(!receiver.stderr.includes(SECRET));
});

test('a wrong source exits 1 and names it', async (t) => {
  const receiver = receive(t, (await broker(t)).url(), '--source odrers');
  assert.equal(await receiver.exited(), 1);
  assert.match(receiver.stderr, /odrers.*no such node/);
});

test('a broker that is not there is named, and waited for', async (t) => {
  const port = await freePort();
  const receiver = receive(t, `amqp://127.0.0.1:${port}`);
  await receiver.untilLogged(new RegExp(`127.0.0.1:${port}.*refused`), 2);
  assert.equal(await receiver.stop('SIGINT'), 0);
});

test("the broker's certificate is verified", async (t) => {
  const { ca, server, misnamed } = certificates();
  const trust = `--ca-file ${ca.certFile}`;
  const refusals = [
    [server, '', /certificate.*issuer/],
    [misnamed, trust, /certificate.*mismatch/],
  ];
  for (const [identity, flags, reason] of refusals) {
    const receiver = receive(t, (await broker(t, identity)).url(), flags);
    assert.equal(await receiver.exited(), 1);
    assert.match(receiver.stderr, reason);
  }
  const trusted = await broker(t, server);
  await receive(t, trusted.url(), trust).until(() => trusted.accepted === 1);
});

test('secrets and bodies reach neither the log nor ps', async (t) => {
  const source = await broker(t);
  const service = await httpService(t, (call) => (call.attempt === 1 ? 500 : 200));
  const receiver = receive(t, source.url(), `--password=${SECRET} --log-level debug \
    --handler ${service.url}/?code=${SECRET} --handler-header X-Key:${SECRET} \
    --dead-letter reject --retry-delay 10ms`);
  await receiver.until(() => source.accepted === 1);
  const shown = readFileSync(`/proc/${receiver.pid}/cmdline`, 'utf8');
  assert.equal(await receiver.stop(), 0);

  assert.equal(service.calls[1].headers['x-key'], SECRET);
  assert(shown.includes('orders') && !shown.includes(SECRET), shown);
  assert(!receiver.stderr.includes(SECRET), receiver.stderr);
  assert.equal(receiver.logs.length, receiver.stderr.split('\n').length - 1, 'every line is JSON');
});

test('variables and files configure it, as Windows saves them', async (t) => {
  const source = await broker(t);
  const file = join(tempDir(), 'password.txt');
  writeFileSync(file, `\ufeff"${SECRET}"\r\n`);
  const env = {
    TRIPGATE_URL: `${source.url('')}\r`,
    TRIPGATE_USER: 'app',
    TRIPGATE_PASSWORD_FILE: file,
    TRIPGATE_SOURCE: '"orders"',
    TRIPGATE_HANDLER: 'accept',
    TRIPGATE_CONCURRENCY: '',
  };
  await start(t, 'tripgate', ['run'], { env }).until(() => source.accepted === 1);
});

test('a terminal gets text, in colour unless NO_COLOR is set', async (t) => {
  const url = (await broker(t)).url('app:wrong@');
  const line = `'${binary('tripgate')}' run --url ${url} --source orders --handler accept`;
  for (const NO_COLOR of ['', '1']) {
    const env = { NO_COLOR, TERM: 'xterm', SHELL: '/bin/sh' };
    const { stdout } = await run(t, '/usr/bin/script', ['-qc', line, '/dev/null'], { env });
    assert.match(stdout, /\d\d:\d\d:\d\d\.\d{3}.*INFO/);
    assert.equal(stdout.includes('\x1b['), !NO_COLOR);
  }
});

for (const [name, flags, signals, status] of [
  ['a second signal exits at once', '', 2, 128 + 15],
  ['--stop-timeout bounds the wait for a handler that hangs', '--stop-timeout 200ms', 1, 0],
]) {
  test(name, async (t) => {
    const source = await broker(t);
    const service = await httpService(t, () => new Promise(() => {}));
    const receiver = receive(t, source.url(), `--handler ${service.url} --dead-letter reject ${flags}`);
    await receiver.until(() => service.calls.length === 1);
    receiver.signal('SIGTERM');
    await receiver.untilLogged('stopping');
    if (signals === 2) receiver.signal('SIGTERM');
    assert.equal(await receiver.exited(20_000), status);
    assert.equal(source.accepted, 0);
  });
}

test('a first signal that meets it on its way out leaves it its error and exit code', async (t) => {
  const source = await broker(t);
  const { reader, via } = fullPipe(); // which keeps it on its way out
  const line = `run --url ${source.url('app:wrong@')} --source orders --handler accept`;
  const receiver = start(t, '/bin/sh', [...via.slice(1), binary('tripgate'), ...words(line)]);
  const kernelShows = (file, pattern) => pattern.test(readFileSync(`/proc/${receiver.pid}/${file}`, 'utf8'));
  await receiver.until(() => source.connections > 0 && kernelShows('syscall', /^\d+ 0x2 /), 'it wrote its error');
  receiver.signal('SIGTERM');
  await receiver.until(() => kernelShows('status', /^ShdPnd:\s+0+$/m), 'it took the signal');
  assert.match(await readAll(new net.Socket({ fd: reader, writable: false })), /^tripgate: .*password/m);
  assert.equal(await receiver.exited(), 1);
});

test("a secret's variable does not stay in the process's environment", async (t) => {
  const source = await broker(t);
  const receiver = receive(t, source.url('app@'), '', { env: { TRIPGATE_PASSWORD: SECRET } });
  await receiver.until(() => source.accepted === 1);
  const environment = readFileSync(`/proc/${receiver.pid}/environ`, 'utf8');
  assert(environment.includes('TRIPGATE_PASSWORD=') && !environment.includes(SECRET));
});

test('SIGHUP lets a running handler finish, also when it comes twice', async (t) => {
  const source = await broker(t);
  let finish;
  const service = await httpService(t, () => new Promise((resolve) => (finish = resolve)));
  const receiver = receive(t, source.url(), `--handler ${service.url} --dead-letter reject`);
  await receiver.until(() => finish);
  receiver.signal('SIGHUP');
  await receiver.untilLogged('stopping');
  receiver.signal('SIGHUP');
  finish(200);
  assert.equal(await receiver.exited(), 0, receiver.tail);
  assert.equal(source.accepted, 1);
});

test('a second value, or a misspelt variable, is refused before anything is contacted', async (t) => {
  const url = `--url amqp://127.0.0.1:${await freePort()}`;
  for (const [line, env, text] of [
    ['run --source a --handler exec:A --source b --handler exec:B', {}, /a route has one handler/],
    ['dlq purge --source a --limit 1 --limit 1000', {}, /--limit is given twice/],
    ['run --source a --handler accept', { TRIPGATE_CONCURENCY: 64 }, /did you mean TRIPGATE_CONCURRENCY/],
  ]) {
    const program = await run(t, 'tripgate', words(`${line} ${url}`), { env, verbatim: true });
    assert.equal(program.status, 2, program.tail);
    assert.match(program.stderr, text);
  }
});

test('send --lines sends nothing of a file in another encoding', async (t) => {
  const source = await loadgen(t, 'serve', words('--queue q'));
  const file = join(tempDir(), 'lines.txt');
  const send = (contents) => {
    writeFileSync(file, contents);
    return run(t, 'tripgate', words(`send --connection-string ${source.address} --to q --lines --file ${file}`));
  };
  for (const [contents, text] of [
    [Buffer.from('\ufeffa\r\nb\r\n', 'utf16le'), /line 1 is not UTF-8/],
    [Buffer.from('a\nb\n', 'utf16le'), /line 1 is not UTF-8/],
    [Buffer.from(`${'a\n'.repeat(10_000)}caf\xe9\n`, 'latin1'), /line 10001 is not UTF-8/],
    ['a\rb\r', /line 1 has a CR inside it/],
  ]) {
    const program = await send(contents);
    assert.equal(program.status, 2, program.tail);
    assert.match(program.stderr, text);
    assert.equal(program.stdout, '');
  }
  assert.match((await send('\ufeffcafé\r\n\r\n \t\r\n東京')).stdout, /accepted 2 messages/);
  assert.equal((await source.entity('q')).active, 2);
});

test('the session whose id is empty can be sent to and received', async (t) => {
  const source = await loadgen(t, 'serve', words('--session-queue q'));
  const service = await httpService(t);
  const env = { TRIPGATE_CONNECTION_STRING: source.address, TRIPGATE_SOURCE: 'q' };
  for (const session of ['other', '']) {
    const sent = await run(t, 'tripgate', ['send', '--session', session, '--body', `for "${session}"`], { env });
    assert.equal(sent.status, 0, sent.tail);
  }
  const receiver = start(t, 'tripgate', ['run', '--session', '', '--handler', service.url], { env });
  await receiver.until(() => service.calls.length > 0);
  assert.equal(await receiver.stop(), 0);
  assert.deepEqual(service.calls.map(({ body }) => String(body)), ['for ""']);
});
