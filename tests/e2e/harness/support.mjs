import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { closeSync, constants, mkdtempSync, openSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Polls `condition`, which may be async, and returns its first truthy result.
 * `what` names the wait in the failure; a function is called only then.
 */
export async function waitFor(condition, what = String(condition), timeoutMs = 60_000) {
  const deadline = performance.now() + timeoutMs;
  for (let pauseMs = 5; ; pauseMs = Math.min(pauseMs * 2, 100)) {
    const result = await condition();
    if (result) return result;
    if (performance.now() > deadline) {
      throw new Error(`waited ${timeoutMs} ms for ${typeof what === 'function' ? what() : what}`);
    }
    await sleep(pauseMs);
  }
}

let root;

/** An empty folder, removed when this process exits. */
export function tempDir() {
  if (!root) {
    root = mkdtempSync(join(tmpdir(), 'tripgate-'));
    process.on('exit', () => rmSync(root, { recursive: true, force: true, maxRetries: 5 }));
  }
  return mkdtempSync(`${root}/`);
}

/** The `skip` option of a test that needs something a machine may lack. In CI the lack is fatal. */
export function skipUnless(available, reason) {
  if (!available && process.env.CI === 'true') throw new Error(`CI may not skip: ${reason}`);
  return available ? false : reason;
}

/** A named pipe with no room left: {reader, via}, where `via` sends standard error into it. */
export function fullPipe() {
  const path = join(tempDir(), 'log');
  execFileSync('mkfifo', [path]);
  const reader = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const writer = openSync(path, constants.O_WRONLY | constants.O_NONBLOCK);
  assert.throws(() => {
    for (;;) writeSync(writer, '\n'.repeat(4096));
  }, /EAGAIN/);
  closeSync(writer);
  return { reader, via: ['sh', '-c', 'exec "$@" 2>"$0"', path] };
}
