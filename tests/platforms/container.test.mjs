// The image, confined as a careful operator would: read-only, with no capabilities, under the
// engine's default seccomp profile. The broker and the handler's service are outside it, on loopback.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

import { loadgen } from '../e2e/harness/loadgen.mjs';
import { rideOutOutage } from '../e2e/harness/outage.mjs';
import { run, start } from '../e2e/harness/process.mjs';

const ENV = '/usr/bin/env';
const IMAGE = 'localhost/tripgate:platforms';
const CONFINED = [
  ...['--network=host', '--read-only', '--read-only-tmpfs=false', '--cap-drop=all'],
  ...['--security-opt=no-new-privileges', '--ulimit=nofile=1024:1024', '--ulimit=nproc=1024:1024'],
];

const podman = (...words) => execFileSync('podman', ['--runtime=runc', ...words], { encoding: 'utf8' });

/** {name, command}: a container that is removed with the test, and the words for ENV that run it. */
function container(t, ...flags) {
  const name = `tripgate-test-${randomUUID()}`;
  t.after(() => podman('rm', '--force', '--ignore', '--time=0', name));
  const given = [`--name=${name}`, '--env=TRIPGATE_CONNECTION_STRING', ...CONFINED, ...flags];
  return { name, command: ['podman', '--runtime=runc', 'run', ...given, IMAGE] };
}

/** Starts it on a queue that holds `count` messages, with a shell command as the handler. */
async function receiveWith(t, script, count) {
  const load = await loadgen(t, 'load', ['--queue', 'orders', '--count', count, '--linger', '1m']);
  const { name, command } = container(t);
  const tripgate = start(t, ENV, [...command, 'run', '--source', 'orders', '--handler', `exec:${script}`], {
    env: { TRIPGATE_CONNECTION_STRING: load.address },
  });
  return { name, load, tripgate };
}

test('it rides out an outage without root, read-only and under seccomp', async (t) => {
  const { name, command } = container(t);
  const job = await rideOutOutage(t, [ENV, ...command], [], () => {
    const pid = podman('inspect', '--format={{.State.Pid}}', name).trim();
    const status = readFileSync(`/proc/${pid}/status`, 'utf8');
    assert.match(status, /^Uid:\t65532\t65532\t/m);
    assert.match(status, /^CapBnd:\t0+$/m);
    assert.match(status, /^Seccomp:\t2$/m);
    assert.match(readFileSync(`/proc/${pid}/mounts`, 'utf8'), /^\S+ \/ \S+ ro,/m);
  });
  assert.equal(job.io, 'epoll');
  assert.match(job.tripgate.logged('io_fallback')[0].message, /seccomp/);
});

test('given a folder to write in, it answers commands; given half a CPU, it uses one core', async (t) => {
  const { name, command } = container(t, '--tmpfs=/tmp', '--env=TRIPGATE_CONTROL=/tmp/control', '--cpus=0.5');
  const job = await rideOutOutage(t, [ENV, ...command], [], () => {
    assert.match(podman('exec', name, 'tripgate', 'status'), /^orders: (open|probing)/);
  });
  assert.equal(job.cores, 1);
});

test('stopping the container lets a running handler finish', async (t) => {
  const { name, load, tripgate } = await receiveWith(t, 'echo begun; sleep 5', 1);
  await tripgate.untilLogged(/begun/);
  podman('stop', '--time=45', name);
  assert.equal(await tripgate.exited(), 0, tripgate.tail);
  assert.equal((await load.result()).completed, 1);
});

test('what handlers leave running does not pile up as zombies', async (t) => {
  const { name, load, tripgate } = await receiveWith(t, 'sleep 0.1 &', 20);
  assert.equal((await load.result()).completed, 20);
  const others = () => podman('top', name, 'comm').split('\n').filter((line) => /sleep|\bsh\b/.test(line));
  await tripgate.until(() => others().length === 0, 'they were waited for', 20_000);
});

test('the image keeps the third-party notices, and has no compiler', async (t) => {
  const { command } = container(t, '--entrypoint=sh');
  const script = 'cat /usr/share/doc/tripgate/third-party/*/copyright && ! command -v cc';
  const shell = await run(t, ENV, [...command, '-c', script]);
  assert.equal(shell.status, 0, shell.tail);
  assert.match(shell.stdout, /Upstream-Name: uthash/);
});
