// A small disk that can really be filled: a tmpfs in a mount namespace. That belongs to a user
// namespace, so it needs no root, no other process sees it, and it ends with the process that holds it.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { appendFileSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';

import { start } from './process.mjs';
import { skipUnless, tempDir } from './support.mjs';

const MOUNT = 'mount -t tmpfs -o size=16m,nr_inodes=32 tmpfs "$0" && echo mounted && exec cat';
const holding = (path) => ['unshare', '--map-root-user', '--mount', 'sh', '-c', MOUNT, path];

export const withoutSmallDisks = () =>
  skipUnless(
    spawnSync('env', holding(tempDir())).status === 0,
    'no mount namespace: it takes unshare, and root or user namespaces',
  );

function untilFull(step) {
  assert.throws(() => {
    for (let n = 0; n < 10_000; n++) step(n);
  }, /ENOSPC/);
}

/** {path, via, fill(), fillInodes(), free()}. `via` is the command that runs a program that sees it. */
export async function smallDisk(t) {
  const path = tempDir();
  const holder = start(t, '/usr/bin/env', holding(path), { interactive: true });
  await holder.untilPrinted(/mounted/);
  const junk = `/proc/${holder.pid}/root${path}/junk`;
  const makeJunk = () => mkdirSync(junk, { recursive: true });
  return {
    path,
    via: ['nsenter', '--target', holder.pid, '--user', '--mount', '--preserve-credentials'],
    fill() {
      makeJunk();
      untilFull(() => appendFileSync(`${junk}/blocks`, Buffer.alloc(65_536)));
    },
    fillInodes() {
      makeJunk();
      untilFull((n) => writeFileSync(`${junk}/${n}`, ''));
    },
    free: () => rmSync(junk, { recursive: true }),
  };
}
