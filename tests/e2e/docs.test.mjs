// The manual: its links lead somewhere, its guides play as written, and its examples run,
// on a broker and a service of our own.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';

import { binary, httpService, run, skipUnless, start, tempDir } from './harness/index.mjs';
import { brokenLinks } from './harness/links.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { playGuide } from './harness/transcript.mjs';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const pagesIn = (folder) =>
  readdirSync(join(ROOT, folder)).filter((name) => name.endsWith('.md')).map((name) => `${folder}/${name}`);
const GUIDES = pagesIn('docs/guides');
const PAGES = ['README.md', 'CHANGELOG.md', ...pagesIn('docs'), ...GUIDES];
const read = (page) => readFileSync(resolve(ROOT, page), 'utf8');

/** The arguments of each `tripgate` command in a page's shell examples, as the shell splits them. */
function examples(page) {
  const unplayed = GUIDES.includes(page) ? /^```sh\n(.*?)^```/gms : /^```(?:sh|console)\n(.*?)^```/gms;
  const blocks = [...read(page).matchAll(unplayed)].map(([, text]) => text);
  const lines = blocks.join('').replaceAll('\\\n', '').matchAll(/^(?:\$ )?(?:.* \| )?tripgate (.+)$/gm);
  return [...lines].map(([, words]) =>
    execFileSync('sh', ['-fc', `printf '%s\\0' ${words}`], { encoding: 'utf8' }).split('\0').slice(0, -1),
  );
}

/** Points an example at our own broker, service and files, so that nothing else is contacted. */
function localise(words, service, folder) {
  const local = [];
  for (let i = 0; i < words.length; i++) {
    const [word, value] = [words[i], words[i + 1]];
    if (['--url', '--namespace', '--token-command', '--dead-letter-address'].includes(word)) i++;
    else if (word === '--metrics') local.push(words[i++], '127.0.0.1:0');
    else if (word === '--control') local.push(words[i++], join(folder, 'control'));
    else if (word.endsWith('-file')) local.push(words[i++], join(folder, value.endsWith('url') ? 'url' : 'body'));
    else if (word.startsWith('sqlite:')) local.push(`sqlite:${join(folder, 'inbox.db')}`);
    else if (word !== '...') local.push(word.replace(/^https?:\/\/[^/]+/, service).replace('/queues/', ''));
  }
  return local;
}

test('every link in the manual leads somewhere', () => {
  assert.deepEqual(brokenLinks(PAGES.map((page) => join(ROOT, page))), []);
});

test('the index names every page', () => {
  const index = read('docs/README.md');
  const others = PAGES.filter((page) => page.startsWith('docs/') && page !== 'docs/README.md');
  assert.deepEqual(others.filter((page) => !index.includes(`](${page.slice('docs/'.length)})`)), []);
});

test('the 3 am guide answers every alert', () => {
  const alerts = (path) => [...new Set(read(path).match(/\bTripgate[A-Z]\w+/g))].sort();
  assert.deepEqual(alerts('docs/guides/3am.md'), alerts('tools/deploy/monitoring/alerts.yml'));
});

describe('the guides', { concurrency: true }, () => {
  const first = 'docs/guides/first-run.md';
  const [sandbox] = /^```console\n.*?^```\n/ms.exec(read(first));
  for (const page of GUIDES) test(page, (t) => playGuide(t, (page === first ? '' : sandbox) + read(page)));
});

describe('the examples', { concurrency: 4 }, () => {
  const all = PAGES.flatMap((page) => examples(page).map((words) => ({ page, words })));
  test('are found', () => assert(all.length > 15));

  for (const { page, words } of all) {
    test(`${page}: ${words.join(' ')}`, async (t) => {
      const subscription = words.includes('--session') ? '--session-subscription' : '--subscription';
      const entities = ['--queue', 'orders', subscription, 'events/billing', '--nimbus-endpoint', 'billing'];
      const broker = await loadgen(t, 'serve', entities);
      const subscriptions = { status: 200, body: '[{"topic":"orders","route":"/"}]' };
      const service = await httpService(t, ({ path }) => (path === '/dapr/subscribe' ? subscriptions : 200));
      const folder = tempDir(t);
      writeFileSync(join(folder, 'url'), service.url);
      writeFileSync(join(folder, 'body'), '{}');
      const env = { TRIPGATE_CONNECTION_STRING: broker.address, TRIPGATE_CONTROL: join(folder, 'control') };
      if (page.endsWith('nimbus.md')) env.TRIPGATE_NIMBUS_ENDPOINT = 'billing';
      else env.TRIPGATE_SOURCE = 'orders';
      env.TRIPGATE_HANDLER = service.url;
      env.TRIPGATE_DAPR_LISTEN = 'off';

      const local = localise(words, service.url, folder);
      const needsReceiver = ['status', 'held', 'give-up'].includes(local[0]);
      if (needsReceiver) await start(t, 'tripgate', ['run'], { env }).untilLogged('attached');
      if (local[1] === 'purge') local.push('--yes');
      const program = start(t, 'tripgate', local, { env, input: 'line\n' });
      if (local[0] === 'run') {
        await program.untilLogged('connected');
        program.signal('SIGTERM');
      }
      const status = await program.exited();
      // No session is blocked here, so these may find nothing to do.
      assert(status === 0 || (status === 1 && local[0] === 'nimbus'), program.tail);
    });
  }
});

// A build with sanitizers makes no shared library.
const LIBRARY = resolve(binary('..'));
const withoutLibrary = skipUnless(existsSync(join(LIBRARY, 'libtripgate.so')), 'libtripgate.so is not built');

/** A program, or else an object file. It sees the public headers and symbols, and no others. */
async function compile(t, code, isProgram) {
  const path = join(tempDir(t), 'snippet');
  const strict = ['-std=c11', '-Wall', '-Wextra', '-Wpedantic', '-Werror', `-I${join(ROOT, 'include')}`];
  const link = isProgram ? [`-L${LIBRARY}`, `-Wl,-rpath,${LIBRARY}`, '-ltripgate'] : ['-c'];
  const cc = await run(t, '/usr/bin/env', ['cc', ...strict, '-xc', '-', '-o', path, ...link], { input: code });
  assert.equal(cc.status, 0, cc.tail);
  return path;
}

async function expectToReceive(t, path, code) {
  const broker = await loadgen(t, 'serve', ['--queue', 'orders']);
  const env = { TRIPGATE_CONNECTION_STRING: broker.address, TRIPGATE_SOURCE: 'orders' };
  assert.equal((await run(t, 'tripgate', ['send', '--body', 'tea', '--count', 3], { env })).status, 0);
  const program = start(t, path, [], { env, cwd: dirname(path) });
  await program.until(async () => (await broker.entity('orders')).total.completed === 3);
  const file = /fopen\("([^"]+)"/.exec(code)?.[1];
  if (file) assert.equal(readFileSync(join(dirname(path), file), 'utf8'), 'tea\n'.repeat(3));
}

describe('the C snippets', { skip: withoutLibrary, concurrency: 2 }, () => {
  const snippet = /^```c\n(.*?)^```\n(?:\nIt prints `(.+?)`)?/gms;
  const pages = [...PAGES, 'tests/e2e/fixtures/manual-0.1.md'];
  const all = pages.flatMap((page) => [...read(page).matchAll(snippet)].map((match, i) => [page, i + 1, match]));
  test('are found', () => assert(all.length >= 2));

  for (const [page, number, [, code, printed]] of all) {
    test(`${page}: snippet ${number}`, async (t) => {
      const isProgram = code.includes('int main(');
      const path = await compile(t, code, isProgram);
      if (isProgram && code.includes('tg_receiver_run(')) {
        await expectToReceive(t, path, code);
      } else if (isProgram) {
        const program = await run(t, path);
        assert.deepEqual([program.status, program.stdout], [0, printed ? `${printed}\n` : '']);
      }
    });
  }
});
