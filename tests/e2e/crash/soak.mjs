// One receiver under a steady load and one fault after another, with its memory and descriptors
// sampled throughout.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

import { start } from '../harness/index.mjs';
import { loadgen } from '../harness/loadgen.mjs';
import { words } from './brokers.mjs';
import { HeapWatch } from './heap.mjs';

const SECONDS = 20 * 60;
const RATE = 100;
export const SOAK_MESSAGES = SECONDS * RATE;
const POISON_EVERY = 997;
const ROUND_SECONDS = 10;
const OUTAGE_SECONDS = 3;
const CORES = 2;
const CONCURRENCY = 16;
/** In each, every core meets every kind of fault, so whatever leaks does so at least once a core. */
const PERIODS = 10;
/**
 * From the second quarter to the last, for what the search by call stack cannot see: a table that
 * doubles, and memory outside the heap. They are 4 and 13 bytes a message.
 */
const HEAP_GROWTH_MAX_KIB = 256;
const RESIDENT_GROWTH_MAX_KIB = 768;

const OUTAGES = ['500', 'refuse', '503', 'hang', 'reset', '429'];
const BROKER_FAULTS = ['drop', 'detach work', 'drop amqp:connection:forced', 'expire-locks work'];

const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];

/** `samples` has an array of values for each second. */
const byQuarter = (samples, summary) =>
  [0, 1, 2, 3].map((n) => summary(samples.slice((n * SECONDS) / 4, ((n + 1) * SECONDS) / 4).flat()));

const residentKibOf = ({ pid }) =>
  Number(/^RssAnon:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);

/** Calls `sample(receiver, second)` each second, and checks the ledger at the end. */
async function endure(t, io, { brokerFlags, receiverFlags }, env, sample) {
  const load = `--count ${SOAK_MESSAGES} --rate ${RATE} --poison-every ${POISON_EVERY}
    --dependency 127.0.0.1:0 --service-time 2ms`;
  const broker = await loadgen(t, 'load', [...brokerFlags, ...words(load)]);
  const tuning = `--io ${io} --cores ${CORES} --concurrency ${CONCURRENCY} --prefetch 64
    --breaker-break 500ms --retry-delay 100ms --retry-max-delay 1s --handler-timeout 1s
    --handler ${broker.service}`;
  const args = ['run', ...receiverFlags(broker.address), ...words(tuning)];
  const receiver = start(t, 'tripgate', args, { env });
  await receiver.untilLogged('attached');

  const began = performance.now();
  for (let second = 0; second < SECONDS; second++) {
    await sleep(began + second * 1000 - performance.now());
    assert.equal(receiver.status, undefined, receiver.tail);
    sample(receiver, second);
    const round = Math.floor(second / ROUND_SECONDS);
    const moment = second % ROUND_SECONDS;
    const commands = [
      moment === 0 && `outage ${OUTAGES[round % OUTAGES.length]}`,
      moment === OUTAGE_SECONDS && 'outage off',
      // These meet the outage at a different point each time.
      moment === round % 7 && round % 2 === 1 && BROKER_FAULTS[(round >> 1) % BROKER_FAULTS.length],
    ];
    for (const line of commands.filter(Boolean)) {
      assert.deepEqual(await broker.ask(line), { ok: true }, line);
    }
  }
  const result = await broker.result(300_000);
  assert.equal(await receiver.stop(), 0, receiver.tail);
  assert(result.balanced && result.finished, JSON.stringify(result));
  assert.equal(result.dead_lettered, Math.floor(SOAK_MESSAGES / POISON_EVERY));
  assert(receiver.logged('circuit_open').length > 0, 'the outages never opened the circuit');
  return { duplicates: result.duplicates, connections: receiver.logged('connected').length };
}

/**
 * Against one of `bundledBrokers`. The heap's profiler multiplies resident memory, so there are two
 * runs side by side, and only one has it. `note` gets the figures before they are judged.
 */
export async function soak(t, io, kind, note) {
  const heap = new HeapWatch();
  const [heapBytes, resident, open] = [[], [], []];
  const [counts] = await Promise.all([
    endure(t, io, kind, {}, (receiver) => {
      resident.push([residentKibOf(receiver)]);
      open.push([readdirSync(`/proc/${receiver.pid}/fd`).length]);
    }),
    endure(t, io, kind, heap.env, (_, second) => {
      heapBytes.push(heap.read(Math.floor((second * PERIODS) / SECONDS)));
    }),
  ]);
  const heapKib = byQuarter(heapBytes, (bytes) => median(bytes) / 1024);
  const residentKib = byQuarter(resident, median);
  const descriptors = byQuarter(open, (values) => Math.max(...values));
  note({ heapKib, residentKib, descriptors, ...counts });

  heap.assertNoLeak(PERIODS, CORES);
  // The first quarter is for pools and buffers to reach their size.
  if (!(heapKib[3] - heapKib[1] <= HEAP_GROWTH_MAX_KIB)) {
    assert.fail(`the heap grew: ${heapKib}\n${heap.growth(2, PERIODS - 1)}`);
  }
  assert(residentKib[3] - residentKib[1] <= RESIDENT_GROWTH_MAX_KIB, `memory grew: ${residentKib}`);
  assert(descriptors[3] <= Math.max(descriptors[0], descriptors[1]) + 2, `leak: ${descriptors}`);
}
