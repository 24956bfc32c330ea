// The operator's commands, and the socket that carries them.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import net from 'node:net';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { binary, httpService, run, start, tempDir } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { receiver, request, send, words } from './harness/operations.mjs';

const serve = (t) => loadgen(t, 'serve', words('--queue q'));

async function refuses(t, line, status, text, env = {}) {
  const program = await run(t, 'tripgate', words(line), { env });
  assert.equal(program.status, status, program.tail);
  assert.match(program.stderr, text);
}

describe('operator commands', { concurrency: 3 }, () => {
  test('status says why the circuit opened, and reset closes it', async (t) => {
    const broker = await serve(t);
    const service = await httpService(t, () => ({ status: 503, headers: { 'Tripgate-Description': 'db \x9b2Jdown\xff' } }));
    const tripgate = await receiver(t, broker.address,
      `--handler ${service.url} --endpoint billing --breaker-break 1h --breaker-first-break off --retry-delay 10ms`);
    await tripgate.scrapeUntil((m) => m.idle);
    assert.match(await tripgate.command('status'), /^billing: idle.*\n {2}Circuit +Closed; 0 of 0/);
    await send(t, broker, 50);
    await tripgate.scrapeUntil((m) => m.circuit === 1 && m.messages_held === 0);

    const text = await tripgate.command('status');
    assert.match(text, /^billing: open.*\n {2}Circuit +Open; next probe in (1h\d+m|59m\d+s)\n/);
    assert.match(text, /Opened +\S+ ago: 10 of 10 calls failed/);
    assert.match(text, /Last error +\S+ ago: Http503: .*down/);
    assert(/^[ -~\n]*$/.test(text), text);
    const status = JSON.parse(await tripgate.command('status --json'));
    assert.deepEqual([status.state, status.circuit.state, status.ready, status.pid],
      ['open', 'Open', true, tripgate.pid]);
    assert(status.circuit.next_probe_ms > 3_500_000);

    service.respond = () => 200;
    assert.match(await tripgate.command('reset'), /circuit Closed/);
    await tripgate.scrapeUntil((m) => m.settled('completed') === 50);
  });

  test('a pause hands back for free, outranks the breaker, and leaves the entity alone', async (t) => {
    const broker = await serve(t);
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const service = await httpService(t, () => released);
    const tripgate = await receiver(t, broker.address, `--handler ${service.url} --concurrency 2 ` +
      '--prefetch 20 --breaker-min-throughput 2 --breaker-break 1s --retry-delay 10ms');
    await send(t, broker, 50);
    await tripgate.scrapeUntil((m) => m.messages_held === 22);
    assert.match(await tripgate.command('pause'), /^q: paused/);
    await tripgate.scrapeUntil((m) => m.messages_handed_back_total === 20);

    // The running calls fail, the circuit opens, and its break ends: still nothing is probed.
    release(503);
    await tripgate.scrapeUntil((m) => m.circuit === 2 && m.messages_held === 0);
    assert.match(await tripgate.command('reset'), /^q: paused.*circuit Closed/);
    await tripgate.command('pause');
    await send(t, broker, 1);
    const { messages } = await broker.ask('peek q');
    assert.equal(messages.length, 51);
    assert(messages.every((message) => message.delivery_count === 0));
    assert.equal(service.calls.length, 2);
    assert.equal((await broker.entity('q')).credit, 0);
    assert.equal(await tripgate.probe('/readyz'), 200);

    service.respond = () => 200;
    await tripgate.command('resume');
    await tripgate.scrapeUntil((m) => m.settled('completed') === 51 && !m.paused);
    assert.deepEqual([tripgate.logged('paused').length, tripgate.logged('resumed').length], [1, 1]);
  });

  test('concurrency rises past the starting value, and falls', async (t) => {
    const broker = await serve(t);
    const waiting = [];
    const service = await httpService(t, () => new Promise((resolve) => waiting.push(resolve)));
    const tripgate = await receiver(t, broker.address, `--handler ${service.url} --concurrency 2`);
    await send(t, broker, 100);
    await tripgate.until(() => waiting.length === 2);
    assert.match(await tripgate.command('concurrency 30'), /concurrency 30\n$/);
    await tripgate.until(() => waiting.length === 30);

    await run(t, 'tripgate', ['Concurrency', `--control=${tripgate.socket}`, '3']);
    await send(t, broker, 1);
    for (const resolve of waiting.splice(0)) resolve(200);
    await tripgate.until(() => waiting.length >= 3);
    const after = await tripgate.scrapeUntil((m) => m.settled('completed') === 30);
    assert.deepEqual([after.concurrency, after.messages_in_flight, waiting.length], [3, 3, 3]);

    const env = { TRIPGATE_CONTROL: ` "${tripgate.socket}"\r\n` };
    for (const count of ['0', '65537', '4294967297']) {
      await refuses(t, `concurrency ${count}`, 2, /must be from 1.* to 65536/, env);
    }
    for (const count of ['', 'many', '-1', '1.5']) {
      await refuses(t, `concurrency ${count}`, 2, /give the number/, env);
    }
    assert.equal((await tripgate.state()).handler.concurrency, 3);
  });

  for (const [kind, script] of Object.entries({
    exec: 'stall',
    worker: 'call=0; while read -r line; do head -c 1 >/dev/null; stall; echo $((call += 1)) complete >&3; done',
  })) {
    test(`a raised concurrency has more ${kind}: processes at work`, async (t) => {
      const [broker, dir] = [await serve(t), tempDir()];
      const stall = `stall() { : >${dir}/pid-$$; until test -e ${dir}/go; do sleep 0.1; done; }`;
      const env = { TRIPGATE_HANDLER: `${kind}:${stall}; ${script}` };
      const tripgate = await receiver(t, broker.address, '--concurrency 2', { env });
      const atWork = () => readdirSync(dir).length;
      await send(t, broker, 20);
      await tripgate.until(() => atWork() === 2, 'two are at work');
      await tripgate.command('concurrency 5');
      await tripgate.until(() => atWork() === 5, 'five are at work');
      assert.equal((await tripgate.state()).messages.held, 5);
      writeFileSync(join(dir, 'go'), '');
      await tripgate.scrapeUntil((m) => m.settled('completed') === 20);
      assert.equal(await tripgate.stop(), 0);
    });
  }

  test('--watch draws on a terminal and restores it, and prints lines elsewhere', async (t) => {
    const load = await loadgen(t, 'load', words('--queue q --rate 200'));
    const tripgate = await receiver(t, load.address, '--handler accept');
    const watch = `status --watch --interval 50ms --control ${tripgate.socket}`;
    const terminal = start(t, '/usr/bin/script', ['-qec', `exec ${binary('tripgate')} ${watch}`, '/dev/null'],
      { interactive: true, env: { TERM: 'xterm', NO_COLOR: '1' } });
    await terminal.untilPrinted(/Completed +[1-9]\d*\/s [▁-█]{3,}\r\n +Failed calls +0\/s ▁{3,}/);
    terminal.write('\x03');
    assert.equal(await terminal.exited(), 0);
    assert(terminal.stdout.endsWith('\x1b[?25h\x1b[?1049l') && !terminal.stdout.includes('32m'));

    const lines = start(t, 'tripgate', words(watch));
    const json = start(t, 'tripgate', words(`${watch} --json`));
    await lines.untilPrinted(/^q: .*; [1-9]\d* completed\/s/m);
    await json.untilPrinted(/^(\{.*\}\n){2}/);
    await tripgate.stop();
    await lines.until(() => /cannot reach/.test(lines.stderr));
    await receiver(t, load.address, '--handler accept --endpoint again', { socket: tripgate.socket });
    await lines.untilPrinted(/^again: /m);
    assert.equal(await lines.stop('SIGINT'), 0);
    assert.doesNotMatch(lines.stdout, /-\d/);
  });

  test('keep an error from steering the terminal', async (t) => {
    await refuses(t, 'status --control /none/\x1b[2J\x9b\u202e', 1, /\/none\/\\u001b\[2J\\u009b\\u202e:/);
  });

  test('a reload with no file is refused, and raises no alert', async (t) => {
    const tripgate = await receiver(t, (await serve(t)).address, '--handler accept');
    const refused = await run(t, 'tripgate', ['reload', '--control', tripgate.socket]);
    assert.equal(refused.status, 2);
    assert.match(refused.stderr, /started without --config/);
    assert.equal((await tripgate.scrape()).reload_failed, 0);
  });

  test('say what is wrong when there is no receiver', async (t) => {
    const path = join(tempDir(), 'other');
    await refuses(t, 'status', 2, /--control PATH or TRIPGATE_CONTROL/);
    await refuses(t, `pause --control ${path}`, 1, /cannot reach a receiver at .*No such file/);
    await refuses(t, `status --watch --control ${path}`, 1, /cannot reach/);
    await refuses(t, `pause --watch --control ${path}`, 2, /--watch/);
    const other = http.createServer((_, response) => response.end('{}')).listen(path);
    t.after(() => other.close());
    await refuses(t, `status --control ${path}`, 1, /is no tripgate receiver/);
  });
});

describe('the control socket', { concurrency: 3 }, () => {
  test('is the owner\'s alone, outlasts a second process, and is replaced after a crash', async (t) => {
    const broker = await serve(t);
    const umask = process.umask(0);
    const starting = receiver(t, broker.address, '--handler accept');
    process.umask(umask);
    const first = await starting;
    const { socket } = first;
    assert.equal(statSync(socket).mode & 0o777, 0o600);

    await refuses(t, `run --source q --handler accept --control ${socket}`, 1,
      /--control: .*another process is using it/, { TRIPGATE_CONNECTION_STRING: broker.address });
    assert.equal((await first.state()).pid, first.pid);

    await first.stop('SIGKILL');
    await refuses(t, `status --control ${socket}`, 1, /cannot reach .*refused/);
    const second = await receiver(t, broker.address, '--handler accept', { socket });
    assert.equal((await second.state()).pid, second.pid);
    assert.equal(await second.stop(), 0);
    assert(!existsSync(socket));
  });

  test('never takes the place of a file, or of another program\'s socket', async (t) => {
    const broker = await serve(t);
    const [file, taken, nowhere, long] = ['file', 'taken', 'no/folder', 'x'.repeat(120)].map((name) => join(tempDir(), name));
    writeFileSync(file, 'kept');
    const other = http.createServer((_, response) => response.end('mine')).listen(taken);
    t.after(() => other.close());
    for (const [path, status, text] of [[file, 2, /is no socket/], [taken, 1, /another process/],
      [nowhere, 1, /No such file/], [long, 2, /1 to 107 bytes/]]) {
      await refuses(t, `run --source q --handler accept --control ${path}`, status, text,
        { TRIPGATE_CONNECTION_STRING: broker.address });
    }
    assert.equal(readFileSync(file, 'utf8'), 'kept');
    assert.equal((await request(taken, '/')).body, 'mine');
  });

  test('lets a slow or malformed client change nothing', async (t) => {
    const broker = await serve(t);
    const tripgate = await receiver(t, broker.address, '--handler accept');
    for (const bytes of ['', 'pause\n', 'POST /pause HTTP/1.1\r\n', 'POST /pause\r\n\r\n', 'x'.repeat(100_000)]) {
      const socket = net.connect(tripgate.socket).on('error', () => {}).resume();
      t.after(() => socket.destroy());
      await once(socket, 'connect');
      socket.write(bytes);
    }
    for (const [method, path, status] of [['GET', '/pause', 405], ['POST', '/status', 405],
      ['POST', '/pause/now', 404], ['POST', '/concurrency/', 400], ['POST', '/concurrency/2x', 400]]) {
      assert.equal((await request(tripgate.socket, path, method)).status, status, path);
    }
    await send(t, broker, 10);
    await tripgate.scrapeUntil((m) => m.settled('completed') === 10);
    const { paused, handler } = await tripgate.state();
    assert.deepEqual([paused, handler.concurrency], [false, 8]);
    assert.equal(await tripgate.stop(), 0);
  });
});
