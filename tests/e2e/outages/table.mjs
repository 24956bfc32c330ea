// Prints the README's table of outcomes, and with --record rewrites it and the picture. Run it with tools/outcomes.
import { readFileSync, writeFileSync } from 'node:fs';
import { monitorEventLoopDelay } from 'node:perf_hooks';

import { rabbitMq } from '../harness/rabbitmq.mjs';
import { bundled, onRabbitMq } from './brokers.mjs';
import { plainConsumer, tripgate } from './consumers.mjs';
import { draw, pictured } from './picture.mjs';
import { play } from './stage.mjs';
import { stories } from './stories.mjs';

const SPEED = 10;
const ROWS = [
  ...['outage', 'badDeploy', 'brownOut', 'tenant500', 'tenant503', 'quietSource', 'throttled'],
  ...['poisonAhead', 'killer', 'restart', 'consumerRestarts'],
].map((name) => stories[name]);

/** Gives `use` what the harness needs of a test's context, and cleans up after it. */
async function withContext(use) {
  const ending = new AbortController();
  const cleanUps = [];
  try {
    return await use({ signal: ending.signal, after: (f) => cleanUps.push(f), diagnostic: console.error });
  } finally {
    ending.abort();
    for (const cleanUp of cleanUps.reverse()) await cleanUp();
  }
}

const number = (value) => Math.round(value).toLocaleString('en-US');

function cells(story, { healthy, deadLettered, lost, queued, failedCalls, heldUpSeconds, stalls }) {
  const seconds = heldUpSeconds < 1 ? 'under 1 s' : `${number(heldUpSeconds)} s`;
  return [
    `${number(deadLettered + lost)} of ${number(healthy)}`,
    story.refusesConnections ? 'not seen' : number(failedCalls),
    stalls.length ? `stalled, with ${number(queued)} queued` : seconds,
  ];
}

/** The stages of tripgate and of the plain consumer, which play at the same time. */
const playBoth = (story, broker) => Promise.all([tripgate, plainConsumer].map((consumer) =>
  withContext((t) => play(t, story, { broker, consumer, speed: SPEED }))));

async function row(story, broker) {
  const [ours, theirs] = (await playBoth(story, broker)).map(({ outcome }) => cells(story, outcome));
  return [story.title, ...ours.flatMap((cell, column) => [cell, theirs[column]])];
}

async function table(broker, brokerName) {
  // Started apart, so that one story's burst does not hold up another's messages.
  const rows = await Promise.all(ROWS.map(async (story, index) => {
    await new Promise((resolve) => setTimeout(resolve, index * 1500));
    return row(story, broker);
  }));
  const head = ['Healthy messages dead-lettered or lost', 'Failed calls', 'Longest hold-up']
    .flatMap((measure) => [`${measure}: tripgate`, 'plain']);
  const lines = [['Story', ...head], ['---', ...head.map(() => '--:')], ...rows].map((line) => `| ${line.join(' | ')} |`);
  return `${lines.join('\n')}

Measured by \`tools/outcomes\` on ${brokerName}, with every time run ${SPEED} times as fast and
shown at the defaults. The plain consumer has the same 8 slots, prefetch of 100 and backoff, and
dead-letters a message at its fifth failure. A hold-up is how long a healthy message that was handled
waited while the service would have taken it, its place in the queue included.`;
}

function record(text, [ours, plain]) {
  const readme = new URL('../../../README.md', import.meta.url);
  const marked = /(?<=<!-- written by `tools\/outcomes --record` -->\n).*(?=<!-- end of outcomes -->)/s;
  const old = readFileSync(readme, 'utf8');
  if (!marked.test(old)) throw new Error('README.md has no markers around its table of outcomes');
  writeFileSync(readme, old.replace(marked, () => `\n${text}\n\n`));
  writeFileSync(new URL('docs/outage.svg', readme), draw(ours.samples, plain.samples));
}

await withContext(async (t) => {
  const [isRabbit, records] = ['rabbitmq', '--record'].map((word) => process.argv[2] === word);
  const broker = isRabbit ? onRabbitMq(await rabbitMq(t)) : bundled;
  const lag = monitorEventLoopDelay();
  lag.enable();
  const [text, stages] = await Promise.all([
    table(broker, isRabbit ? 'RabbitMQ 4.2' : 'the bundled broker'),
    records && playBoth(pictured, broker),
  ]);
  console.log(text);
  if (records) record(text, stages);
  const lagSeconds = (lag.max / 1e9) * SPEED;
  if (lagSeconds > 2) {
    console.error(`The machine was busy, and stopped the stories for up to ${number(lagSeconds)} s of their time. ` +
      'Run this on an idle one before quoting it.');
  }
});
