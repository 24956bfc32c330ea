// A short run through one outage, for tests of where and how tripgate is run.
import assert from 'node:assert/strict';

import { loadgen } from './loadgen.mjs';
import { start } from './process.mjs';

const COUNT = 1000;

/**
 * Runs `command`, a program and its arguments up to tripgate's path, through an outage of the
 * handler's service, and checks the ledger. `meanwhile` is called during the outage. Returns
 * {tripgate, cores, io, connections}.
 */
export async function rideOutOutage(t, [program, ...before], flags = [], meanwhile = () => {}) {
  const load = await loadgen(t, 'load', [
    ...['--queue', 'orders', '--count', COUNT, '--dependency', '127.0.0.1:0', '--linger', '1m'],
  ]);
  await load.ask('outage 500');
  const tripgate = start(t, program, [
    ...[...before, 'run', '--source', 'orders', '--handler', load.service, '--concurrency', 64],
    ...['--prefetch', 100, '--retry-delay', '50ms', '--breaker-break', '100ms', ...flags],
  ], { env: { TRIPGATE_CONNECTION_STRING: load.address }, cwd: '/' });

  const { message } = await tripgate.untilLogged('started');
  const [, cores, io] = /on (\d+) cores?, using (\w+)/.exec(message);
  await tripgate.untilLogged('circuit_open');
  const connected = async () => {
    const { connections } = await load.ask('stats');
    return connections >= cores && connections;
  };
  const connections = await tripgate.until(connected);
  await meanwhile();
  await load.ask('outage off');

  const ledger = await load.result();
  assert(ledger.balanced && ledger.completed === COUNT, JSON.stringify(ledger) + tripgate.tail);
  await tripgate.untilLogged('circuit_closed');
  assert.equal(await tripgate.stop(), 0, tripgate.tail);
  return { tripgate, cores: Number(cores), io, connections };
}
