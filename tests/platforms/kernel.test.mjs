// Runs inside tests/platforms/vm.
import assert from 'node:assert/strict';
import { release } from 'node:os';
import { test } from 'node:test';

import { rideOutOutage } from '../e2e/harness/outage.mjs';

test('the kernel is Linux 6.1', (t) => {
  t.diagnostic(release());
  assert.match(release(), /^6\.1\./);
});

for (const flags of [[], ['--sqpoll']]) {
  test(`it rides out an outage on io_uring, with ${flags[0] ?? 'the defaults'}`, async (t) => {
    const job = await rideOutOutage(t, ['tripgate'], ['--cores', 2, ...flags]);
    assert.equal(job.io, 'io_uring');
  });
}
