// What the library promises a host program: a later release needs no rebuild, and a host that
// refuses a thread gets an error rather than an abort.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';

import { binary, httpService, run, skipUnless, start, tempDir } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const INCLUDE = join(ROOT, 'include');
const HEADERS = fs.readdirSync(join(INCLUDE, 'tripgate')).map((name) => `tripgate/${name}`);
const LIBRARY = resolve(binary('..'));
const ENV = '/usr/bin/env';

const readHeader = (name) => fs.readFileSync(join(INCLUDE, name), 'utf8');
const withoutComments = (text) => text.replace(/\/\*.*?\*\//gs, '');
const TYPE = /^typedef (struct|enum) (\w+) \{(.*?)^\} \2;/gms;

async function cc(t, args, input = '') {
  const compiler = await run(t, ENV, ['cc', '-std=c11', '-D_GNU_SOURCE', '-Wall', '-Werror', ...args], { input });
  assert.equal(compiler.status, 0, compiler.tail);
}

describe('what compiled programs rely on', () => {
  const RECORD = join(ROOT, 'tests/data/abi.txt');
  const code = withoutComments(HEADERS.map(readHeader).join(''));
  const oneLine = (text) => text.replace(/\s+/g, ' ').trim();
  const today = [
    ...[...code.matchAll(TYPE)].map(([, kind, name, body]) =>
      oneLine(`${kind} ${name} { ${body.replace(/TG_\w+_COUNT,\s*$/, '')} }`),
    ),
    ...code.match(/^(TG_API|typedef \w+ \(\*)[^;]*;/gm).map(oneLine),
  ];
  // At each release: RECORD_ABI=1 node --test tests/e2e/library.test.mjs
  if (process.env.RECORD_ABI) fs.writeFileSync(RECORD, `${today.join('\n')}\n`);
  const released = fs.readFileSync(RECORD, 'utf8').trim().split('\n');
  const grown = (line) => line.endsWith('}') && today.find((now) => now.startsWith(line.slice(0, -1)));

  test('every released declaration stands, with additions only at the end of a type', () => {
    assert(released.length > 100);
    assert.deepEqual(released.filter((line) => !today.includes(line) && !grown(line)), []);
  });

  test('a fixed struct has not grown, and no new field lies in what was padding', async (t) => {
    const fixed = [...HEADERS.map(readHeader).join('').matchAll(/Fixed\.\s+\*\/\ntypedef struct (\w+)/g)];
    const fixedNames = fixed.map(([, name]) => name);
    assert(fixedNames.includes('tg_error'));
    const checks = released.filter((line) => line.startsWith('struct ') && grown(line)).map((line) => {
      const name = line.split(' ')[1];
      const added = /(\w+)(?:\)\(.*?\)|\[\w+\])?[,;]/.exec(grown(line).slice(line.length - 1))?.[1];
      assert(!added || !fixedNames.includes(name), `${name} is fixed, but has gained ${added}`);
      const end = added ? `offsetof(${name}, ${added})` : `sizeof(${name})`;
      return `${line.replace(name, `old_${name}`)};
        _Static_assert(${end} >= sizeof(struct old_${name}), "old programs may have garbage there");`;
    });
    await cc(t, ['-fsyntax-only', `-I${INCLUDE}`, '-xc', '-'], `#include <tripgate/tripgate.h>\n${checks.join('\n')}`);
  });
});

const withoutLibrary = skipUnless(fs.existsSync(join(LIBRARY, 'libtripgate.so')), 'libtripgate.so is not built');

describe('a program built with other headers than the library', { skip: withoutLibrary, concurrency: 2 }, () => {
  const SIZED = `breaker_config breaker_status handler middleware nimbus_request option_info outgoing
    reload selection status sweep sweep_tally`.split(/\s+/).map((name) => `tg_${name}`);

  /** Runs sized-structs.c, built with headers in which `change` has rewritten each sized struct. */
  async function runWith(t, change, ...flags) {
    const folder = tempDir();
    fs.mkdirSync(join(folder, 'tripgate'));
    const changed = [];
    for (const header of HEADERS) {
      const text = withoutComments(readHeader(header)).replace(TYPE, (whole, _, name, body) => {
        if (!SIZED.includes(name)) return whole;
        assert.notEqual(change(body), body, name);
        changed.push(name);
        return `typedef struct ${name} {${change(body)}} ${name};`;
      });
      fs.writeFileSync(join(folder, header), text);
    }
    assert.deepEqual(changed.sort(), SIZED);
    const [program, routes] = [join(folder, 'program'), join(folder, 'routes.yaml')];
    const link = [`-L${LIBRARY}`, `-Wl,-rpath,${LIBRARY}`, '-ltripgate'];
    await cc(t, [...flags, `-I${folder}`, join(ROOT, 'tests/programs/sized-structs.c'), '-o', program, ...link]);

    fs.writeFileSync(routes, 'routes:\n  orders:\n    source: orders\n');
    const broker = await loadgen(t, 'serve', ['--queue', 'orders', '--nimbus-endpoint', 'billing']);
    const result = await run(t, program, ['--config', routes], { env: { TRIPGATE_CONNECTION_STRING: broker.address } });
    assert.equal(result.status, 0, result.tail);
    return Object.fromEntries(result.stdout.trim().split('\n').map((line) => line.split(/: (.*)/, 2)));
  }

  test('works if every struct has grown since', async (t) => {
    const withoutLastField = (body) =>
      body.match(/;/g).length > 1 ? body.replace(/[^;]*;\s*$/, '') : body.replace(/, \w+;/, ';');
    assert.deepEqual(await runWith(t, withoutLastField), {
      'default probes': '3',
      break: '7',
      described: '1',
      sent: '3',
      peeked: '1',
      'dead-lettered': '3',
      'dead letters': '3',
      replayed: '1',
      purged: '2',
      confirmed: '3',
      requested: '1',
    });
  });

  test('is refused if its headers are newer, and reads zero in the fields that the library lacks', async (t) => {
    const steps = await runWith(t, (body) => `${body} uint64_t added_later;`, '-DNEWER_HEADERS');
    const refused = (text) => /the program's (\w+) is from a newer version/.exec(text)?.[1] ?? text;
    assert.deepEqual(Object.fromEntries(Object.entries(steps).map(([step, text]) => [step, refused(text)])), {
      'default probes': '3',
      break: 'tg_breaker_config',
      described: '1',
      sent: 'tg_outgoing',
      peeked: 'tg_selection',
      'dead-lettered': 'tg_middleware',
      'dead letters': 'tg_selection',
      replayed: 'tg_selection',
      purged: 'tg_selection',
      confirmed: '0',
      requested: 'tg_nimbus_request',
    });
  });
});

// RLIMIT_NPROC counts all the threads of a user, and does not bind root. So each program gets a
// count of its own: root lends it an unused user id, and any other user a user namespace.
const isRoot = process.getuid() === 0;
let nextUser = 1_000_000_000 + process.pid * 100;
const alone = (user) =>
  isRoot ? ['setpriv', `--reuid=${user}`, `--regid=${user}`, '--clear-groups'] : ['unshare', '--user'];

describe('under a limit on threads', { concurrency: 2 }, () => {
  // Another user may not be able to reach the build folder.
  const folder = tempDir();
  [dirname(folder), folder].forEach((path) => fs.chmodSync(path, 0o755));
  for (const name of ['tripgate', 'receive']) fs.copyFileSync(binary(name), join(folder, name));

  /** Raises the limit by one until the program starts. Returns it, and the threads that it lacked. */
  async function startWithFewest(t, [name, ...args], env) {
    const lacked = [];
    for (let limit = 1; limit < 10; limit++) {
      const user = nextUser++;
      const line = [...alone(user), 'prlimit', `--nproc=${limit}:100`, join(folder, name), ...args];
      const program = start(t, ENV, [...line, '--cores', 1], { env });
      await program.until(() => program.status !== undefined || program.logged('started').length > 0);
      if (program.status === undefined) {
        const [command, ...words] = [...(isRoot ? alone(user) : []), 'prlimit', `--pid=${program.pid}`];
        const allowMore = (threads) => execFileSync(command, [...words, `--nproc=${limit + threads}:`]);
        return { program, lacked, allowMore };
      }
      assert.equal(program.status, 1, program.tail);
      lacked.push(/cannot start thread ([\w-]+): Resource temporarily unavailable/.exec(program.stderr)?.[1]);
    }
    assert.fail(`it never started, and lacked ${lacked}`);
  }

  test('each thread that a run needs is named, and one thread serves every blocking call', async (t) => {
    const load = await loadgen(t, 'load', ['--queue', 'orders', '--count', 100, '--size', 8]);
    const line = ['receive', '--source', 'orders', '--concurrency', 8];
    const { program, lacked } = await startWithFewest(t, line, { TRIPGATE_CONNECTION_STRING: load.address });
    assert.deepEqual(lacked, ['tripgate-log', 'tripgate-block', 'tripgate-dns', 'tripgate-worker']);
    const ledger = await load.result();
    assert(ledger.balanced && ledger.completed === 100, JSON.stringify(ledger));
    await program.untilLogged('threads_refused');
  });

  for (const [threads, handler] of [
    [['tripgate-spawn'], () => ['exec:true']],
    [['tripgate-renew', 'tripgate-token'], (url) => [url, '--handler-token-command', 'echo token']],
  ]) {
    test(`calls that need ${threads.join(' and ')} wait until the host has room, and lose nothing`, async (t) => {
      const service = await httpService(t, () => 200);
      const load = await loadgen(t, 'load', ['--queue', 'orders', '--count', 1]);
      const line = ['tripgate', 'run', '--source', 'orders', '--retry-delay', '100ms',
        '--handler', ...handler(service.url)];
      const { program, allowMore } = await startWithFewest(t, line, { TRIPGATE_CONNECTION_STRING: load.address });
      for (const [more, thread] of threads.entries()) {
        allowMore(more);
        await program.untilLogged(new RegExp(`cannot start thread ${thread}`));
      }
      allowMore(50);
      const ledger = await load.result();
      assert(ledger.balanced && ledger.completed === 1, JSON.stringify(ledger));
    });
  }
});
