// Hosts that allow little: containers, managed nodes and our own systemd unit. Each confinement is
// a command that ends by executing its arguments.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { after, describe, test } from 'node:test';

import { binary, httpService, run, skipUnless, start, tempDir } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { rideOutOutage } from './harness/outage.mjs';

const NOBODY = 65534;

// Another user may not be able to reach the build folder.
const folder = tempDir();
[dirname(folder), folder].forEach((path) => fs.chmodSync(path, 0o755));
const [tripgate, withSeccomp] = ['tripgate', 'with-seccomp'].map((name) => {
  fs.copyFileSync(binary(name), join(folder, name));
  return join(folder, name);
});

const ENV = '/usr/bin/env';
const unprivileged =
  process.getuid() === 0
    ? [ENV, 'setpriv', `--reuid=${NOBODY}`, `--regid=${NOBODY}`, '--clear-groups']
    : [ENV];
const memlock = [ENV, 'prlimit', '--memlock=65536'];
const noUring = [withSeccomp, 'EPERM', 'io_uring_setup,io_uring_enter,io_uring_register'];

/** A cgroup below our own that is given half a CPU: {quota}, a confinement, or else {refusal}. */
function makeCgroup() {
  const memberships = fs.readFileSync('/proc/self/cgroup', 'utf8');
  const v1 = /^\d+:(?:\w+,)*cpu(?:,\w+)*:(.*)$/m.exec(memberships);
  const parent = v1 ? `cpu${v1[1]}` : /^0::(.*)$/m.exec(memberships)[1];
  const group = join('/sys/fs/cgroup', parent, `tripgate-test-${process.pid}`);
  try {
    fs.mkdirSync(group);
    after(() => fs.rmdirSync(group));
    fs.writeFileSync(join(group, v1 ? 'cpu.cfs_quota_us' : 'cpu.max'), '50000', { flag: 'r+' });
  } catch (error) {
    return { refusal: `This machine lets the test set no CPU quota: ${error.message}` };
  }
  return { quota: ['/bin/sh', '-c', 'echo $$ >"$0" && exec "$@"', join(group, 'cgroup.procs')] };
}

/** The system calls that the unit's SystemCallFilter= lines leave, by systemd's own lists. */
function allowedByUnit() {
  const expand = (name) => {
    if (!name.startsWith('@')) return [name];
    const listed = execFileSync('systemd-analyze', ['syscall-filter', name], { encoding: 'utf8' });
    return listed.match(/(?<=^ +)[@\w-]+$/gm).flatMap(expand);
  };
  const unit = fs.readFileSync(new URL('../../tools/deploy/tripgate@.service', import.meta.url));
  const allowed = new Set();
  for (const [, denied, names] of String(unit).matchAll(/^SystemCallFilter=(~?)(.*)$/gm)) {
    names.split(' ').flatMap(expand).forEach((name) => allowed[denied ? 'delete' : 'add'](name));
  }
  return [...allowed].join();
}

const reasonForEpoll = (program) => program.logged('io_fallback')[0]?.message ?? '';

describe('io_uring denied by seccomp, as in Docker and containerd', () => {
  test('it falls back to epoll, and says why', async (t) => {
    const job = await rideOutOutage(t, [...noUring, tripgate]);
    assert.equal(job.io, 'epoll');
    assert.match(reasonForEpoll(job.tripgate), /seccomp/);
  });

  test('--io uring is refused with the reason', async (t) => {
    const flags = '--url amqp://127.0.0.1:1 --source orders --handler accept --io uring'.split(' ');
    const program = await run(t, noUring[0], [...noUring.slice(1), tripgate, 'run', ...flags]);
    assert.equal(program.status, 1);
    assert.match(program.stderr, /io_uring is blocked.*seccomp/);
  });
});

describe('little locked memory, as on managed nodes', () => {
  const NAMED = /RLIMIT_MEMLOCK.* 64 KiB/;

  test('a ring that is too large shrinks, or the limit is named', async (t) => {
    const job = await rideOutOutage(t, [...memlock, ...unprivileged, tripgate], ['--ring-size', 32768]);
    if (job.io === 'epoll') assert.match(reasonForEpoll(job.tripgate), NAMED);
  });

  // Not every kernel counts rings as locked memory, so here a filter gives the answer of one that does.
  test('when no ring fits, it falls back to epoll and names the limit', async (t) => {
    const noRoom = [withSeccomp, 'ENOMEM', 'io_uring_setup'];
    const job = await rideOutOutage(t, [...memlock, ...unprivileged, ...noRoom, tripgate]);
    assert.equal(job.io, 'epoll');
    assert.match(reasonForEpoll(job.tripgate), NAMED);
  });
});

describe('fewer CPUs than the host has', () => {
  const { quota, refusal } = makeCgroup();
  const skip = skipUnless(availableParallelism() > 1, 'there is only one CPU');
  const coresAndConnections = async (t, confinement) => {
    const job = await rideOutOutage(t, [...confinement, tripgate]);
    return [job.cores, job.connections];
  };

  test('unconfined, it uses several cores, with a connection for each', { skip }, async (t) => {
    const [cores, connections] = await coresAndConnections(t, []);
    assert(cores > 1);
    assert.equal(connections, cores);
  });

  test('it keeps to its affinity', { skip }, async (t) => {
    const [, cpu] = /^Cpus_allowed_list:\s*(\d+)/m.exec(fs.readFileSync('/proc/self/status'));
    assert.deepEqual(await coresAndConnections(t, [ENV, 'taskset', '-c', cpu]), [1, 1]);
    if (refusal) t.diagnostic(refusal);
  });

  if (refusal) return;

  test('it keeps to its quota', { skip }, async (t) => {
    assert.deepEqual(await coresAndConnections(t, quota), [1, 1]);
  });

  test('it works with every limit at once, and without root', async (t) => {
    const all = [...quota, ...memlock, ...unprivileged, ...noUring];
    const job = await rideOutOutage(t, [...all, tripgate]);
    assert.deepEqual([job.cores, job.io], [1, 'epoll']);
  });
});

describe("as a container's first process", { skip: skipUnless(process.getuid() === 0, 'namespaces take root') }, () => {
  const NAMESPACE = ['unshare', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const startFirst = (t, address, ...flags) =>
    start(t, ENV, [...NAMESPACE, tripgate, 'run', ...flags], { env: { TRIPGATE_CONNECTION_STRING: address } });
  const firstProcess = ({ pid }) => Number(fs.readFileSync(`/proc/${pid}/task/${pid}/children`));

  test('it waits for what handlers leave running, hides secrets from them, and stops cleanly', async (t) => {
    const load = await loadgen(t, 'load', ['--queue', 'orders', '--count', 5, '--linger', '1m']);
    const handler = 'exec:! grep -q SharedAccessKey /proc/1/environ || exit 1; sleep 0.1 &';
    const program = startFirst(t, load.address, '--source', 'orders', '--handler', handler);
    assert.equal((await load.result()).completed, 5);
    const first = firstProcess(program);
    const processes = () => fs.readdirSync(`/proc/${first}/root/proc`).filter(Number);
    await program.until(() => processes().length <= 2, 'no zombie was left', 20_000);
    process.kill(first, 'SIGTERM');
    assert.equal(await program.exited(), 0, program.tail);
  });

  test('SIGTERM ends it while it waits for a Dapr app', async (t) => {
    const broker = await loadgen(t, 'serve');
    let asked = false;
    const app = await httpService(t, () => new Promise(() => (asked = true)));
    const dapr = ['--protocol', 'dapr', '--dapr-consumer-id', 'shop', '--dapr-listen', 'off'];
    const program = startFirst(t, broker.address, ...dapr, '--handler', app.url);
    await program.until(() => asked);
    process.kill(firstProcess(program), 'SIGTERM');
    assert.equal(await program.exited(20_000), 143);
  });
});

test("io_uring works within the unit's system call filter, without root", async (t) => {
  const filter = [withSeccomp, 'allow', allowedByUnit()];
  const state = tempDir();
  if (process.getuid() === 0) fs.chownSync(state, NOBODY, NOBODY);
  const control = ['--control', `${state}/control`];
  const flags = ['--io', 'uring', '--metrics', '127.0.0.1:0', '--inbox', `sqlite:${state}/inbox`];
  const job = await rideOutOutage(t, [...unprivileged, ...filter, tripgate], [...flags, ...control], async () => {
    const status = await run(t, 'tripgate', ['status', ...control]);
    assert.equal(status.status, 0, status.tail);
  });
  assert.equal(job.io, 'io_uring');
});
