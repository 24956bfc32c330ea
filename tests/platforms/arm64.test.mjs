// Runs under tests/platforms/qemu-user, with TRIPGATE_BIN naming the cross-build.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

import { rideOutOutage } from '../e2e/harness/outage.mjs';
import { binary } from '../e2e/harness/process.mjs';

const ELF_MACHINE_OFFSET = 18;
const EM_AARCH64 = 183;

test('the program is for arm64', () => {
  assert.equal(readFileSync(binary('tripgate')).readUInt16LE(ELF_MACHINE_OFFSET), EM_AARCH64);
});

test('it rides out an outage on two cores', async (t) => {
  const job = await rideOutOutage(t, ['tripgate'], ['--cores', 2]);
  t.diagnostic(`using ${job.io}`);
  assert.equal(job.cores, 2);
});
