// The installed unit, set up as docs/deploying.md says. This changes the system that it runs on, so
// it runs inside tests/platforms/vm.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

import { loadgen } from '../e2e/harness/loadgen.mjs';
import { tcpRelay } from '../e2e/harness/network.mjs';
import { waitFor } from '../e2e/harness/support.mjs';

const WATCHDOG_S = 10;
const PATIENCE_MS = 120_000;

assert(existsSync('/run-job'), 'run this with: tools/platforms systemd');

const output = async (program, ...words) => (await promisify(execFile)(program, words)).stdout.trim();

/** Sets up tripgate@NAME on the broker at `address`. `settings` are lines for its [Service]. */
async function instance(t, name, address, variables, settings = []) {
  const [unit, folder] = [`tripgate@${name}`, `/etc/tripgate/${name}`];
  await output('install', '-d', '-m', '700', `${folder}/credentials`);
  writeFileSync(`${folder}/credentials/connection-string`, `${address}\n`);
  writeFileSync(`${folder}/environment`, variables.map((line) => `TRIPGATE_${line}\n`).join(''));
  mkdirSync(`/etc/systemd/system/${unit}.service.d`);
  writeFileSync(`/etc/systemd/system/${unit}.service.d/override.conf`, ['[Service]', ...settings, ''].join('\n'));

  let journal = '';
  const service = {
    folder,
    systemctl: (...words) => output('systemctl', ...words, unit),
    show: (property) => service.systemctl('show', '--value', `--property=${property}`),
    status: (...flags) => output('tripgate', 'status', '--control', `/run/tripgate/${name}/control`, ...flags),
    journal: async () => (journal = await output('journalctl', '--output=cat', `--unit=${unit}`)),
    async until(condition, what) {
      const poll = async () => (await service.journal(), condition());
      await waitFor(poll, () => `${what}\n${journal.slice(-4000)}`, PATIENCE_MS);
    },
    untilShown: (property, value) =>
      service.until(async () => (await service.show(property)) === value, `${property}=${value}`),
    untilLogged: (pattern) => service.until(() => pattern.test(journal), pattern),
  };
  t.after(() => service.systemctl('stop'));
  return service;
}

test('it is started once attached, and rides out an outage on io_uring in its sandbox', async (t) => {
  const load = await loadgen(t, 'load', [
    ...['--queue', 'orders', '--count', 500, '--dependency', '127.0.0.1:0', '--linger', '10m'],
  ]);
  await load.ask('outage 500');
  const relay = await tcpRelay(t, load.port);
  relay.down();
  const service = await instance(t, 'orders', load.address.replace(load.port, relay.port), [
    ...['SOURCE=orders', `HANDLER=${load.service}`, 'METRICS=127.0.0.1:9464', 'INBOX=sqlite:inbox.db'],
    ...['RETRY_DELAY=50ms', 'BREAKER_BREAK=100ms'],
  ], [`WatchdogSec=${WATCHDOG_S}`]);

  await service.systemctl('enable', '--now', '--no-block');
  await service.untilShown('StatusText', 'Connecting to the broker');
  assert.equal(await service.show('ActiveState'), 'activating');
  await relay.up();
  await service.untilShown('ActiveState', 'active');
  await service.untilLogged(/using io_uring/);

  const pid = await service.show('MainPID');
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  assert.match(status, /^Uid:\t[1-9]/m);
  assert.match(status, /^Seccomp:\t2$/m);
  assert(existsSync('/var/lib/tripgate/orders/inbox.db'));

  await service.untilShown('StatusText', 'The circuit is open');
  assert.match(await service.status(), /^orders: (open|probing)/);
  await sleep(1500 * WATCHDOG_S);
  await load.ask('outage off');
  const ledger = await load.result(PATIENCE_MS);
  assert(ledger.balanced && ledger.completed === 500, JSON.stringify(ledger));
  await service.untilShown('StatusText', 'Receiving');
  assert.equal(await service.show('MainPID'), pid, 'the watchdog was fed throughout');
});

test('the watchdog restarts a process that stands still', async (t) => {
  const broker = await loadgen(t, 'serve');
  const service = await instance(t, 'stuck', broker.address, ['SOURCE=orders', 'HANDLER=accept'], [
    ...[`WatchdogSec=${WATCHDOG_S}`, 'RestartSec=1', 'LimitCORE=0'],
  ]);
  await service.systemctl('start');
  await service.systemctl('kill', '--signal=STOP');
  await service.untilLogged(/Watchdog timeout/);
  await service.untilShown('NRestarts', '1');
  await service.untilShown('ActiveState', 'active');
});

test('a reload applies a good routes file, and fails for a bad one without harm', async (t) => {
  const broker = await loadgen(t, 'serve');
  const service = await instance(t, 'routes', broker.address, ['CONFIG=/etc/tripgate/routes/routes.yaml']);
  const route = (name, key = 'handler') => `  ${name}: {source: ${name}, ${key}: accept}\n`;
  const write = (routes) => writeFileSync(`${service.folder}/routes.yaml`, `routes:\n${routes}`);
  write(route('orders'));
  await service.systemctl('start');
  const pid = await service.show('MainPID');

  write(route('orders') + route('invoices'));
  await service.systemctl('reload');
  await service.untilShown('StatusText', '2 of 2 routes are receiving');

  write(route('orders', 'handlr'));
  await assert.rejects(service.systemctl('reload'));
  await service.untilLogged(/unknown option handlr/);
  assert.equal(await service.show('StatusText'), '2 of 2 routes are receiving');
  assert.equal(await service.show('MainPID'), pid);
});

test('a stop lets a running handler finish', async (t) => {
  const load = await loadgen(t, 'load', ['--queue', 'orders', '--count', 1, '--linger', '10m']);
  const handler = 'HANDLER=exec:echo begun; until test -e go; do sleep 1; done';
  const service = await instance(t, 'slow', load.address, ['SOURCE=orders', handler, 'HANDLER_TIMEOUT=5m']);
  await service.systemctl('start');
  await service.untilLogged(/\] begun/);
  await service.systemctl('stop', '--no-block');
  await service.untilShown('StatusText', 'Stopping');
  writeFileSync('/var/lib/tripgate/slow/go', '');
  await service.untilShown('ActiveState', 'inactive');
  assert.equal((await load.result()).completed, 1);
});

test('a bad option fails the start, for good', async (t) => {
  const broker = await loadgen(t, 'serve');
  const service = await instance(t, 'typo', broker.address, ['SOURCE=orders', 'HANDLER=accept', 'CONCURRENCY=lots']);
  await assert.rejects(service.systemctl('start'));
  assert.equal(await service.show('ExecMainStatus'), '2');
  assert.equal(await service.show('SubState'), 'failed'); // and not auto-restart
});

test("it works with the manual's tighter settings", async (t) => {
  const load = await loadgen(t, 'load', ['--queue', 'orders', '--count', 100, '--linger', '10m']);
  const service = await instance(t, 'tight', load.address, ['SOURCE=orders', 'HANDLER=accept'], [
    ...['MemoryDenyWriteExecute=yes', 'SystemCallFilter=~@aio'],
  ]);
  await service.systemctl('start');
  await service.untilLogged(/using epoll/);
  assert.equal((await load.result(PATIENCE_MS)).completed, 100);
});
