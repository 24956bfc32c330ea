// The README's picture: one outage amid steady traffic, sampled as it plays, and drawn as SVG.
const PER_SECOND = 4;
const [FAILS_AT_S, MENDS_AT_S, ENDS_AT_S] = [30, 180, 300];

/** A story that leaves in `stage.samples` what the service and the dead-letter queue have seen so far. */
export const pictured = {
  answer: () => 500,
  async script(stage) {
    const began = performance.now();
    const now = () => (performance.now() - began) / stage.ms(1);
    const sleepUntil = (seconds) => stage.sleep(seconds - now());
    stage.samples = [];

    async function sample() {
      for (let due = 0; due <= ENDS_AT_S; due += 2) {
        await sleepUntil(due);
        stage.samples.push({
          seconds: Math.min(now(), ENDS_AT_S),
          backlog: stage.those(({ handledAt, dead }) => !handledAt && !dead).length,
          failedCalls: stage.failedCalls,
          deadLetters: stage.those(({ dead }) => dead).length,
        });
      }
    }
    const outage = sleepUntil(FAILS_AT_S).then(() => stage.outage(() => sleepUntil(MENDS_AT_S)));
    await stage.sendUntil(Promise.all([sample(), outage]), PER_SECOND, () => ({ hurt: true }));
  },
};

const PANELS = { backlog: 'Backlog', failedCalls: 'Failed calls, in all', deadLetters: 'Healthy messages dead-lettered' };
const [WIDTH, HEIGHT, MARGIN, GAP] = [840, 270, 20, 16];
const PANEL_WIDTH = (WIDTH - 2 * MARGIN - 2 * GAP) / 3;
const PLOT = { width: PANEL_WIDTH - 46, top: 104, bottom: 234 };
// It has a background of its own, as a page's theme need not be the one that the browser reports.
const STYLE = `
text { font-family: Helvetica, Arial, sans-serif; font-size: 14px; fill: #1f2328 }
path { fill: none; stroke-width: 2.5; stroke-linejoin: round } .head { font-weight: bold }
.card { fill: #ffffff; stroke: #d1d9e0 } .outage { fill: #eaeef2 } .note { fill: #59636e; font-size: 12px }
path.axis { stroke: #9aa4af; stroke-width: 1 }
path.ours { stroke: #0969da } text.ours { fill: #0969da; font-weight: bold }
path.plain { stroke: #bc4c00; stroke-dasharray: 6 3 } text.plain { fill: #bc4c00; font-weight: bold }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .card { fill: #0d1117; stroke: #3d444d } .outage { fill: #212830 } .note { fill: #9198a1 }
  path.ours { stroke: #4493f8 } text.ours { fill: #4493f8 } path.plain { stroke: #f0883e } text.plain { fill: #f0883e }
}
`;

const point = (x, y) => `${x.toFixed(1)},${y.toFixed(1)}`;
const line = (kind, points) => `<path class="${kind}" d="M${points.map(([x, y]) => point(x, y)).join('L')}"/>`;
const text = (kind, x, y, words, anchor = 'start') =>
  `<text class="${kind}" x="${Math.round(x)}" y="${Math.round(y)}" text-anchor="${anchor}">${words}</text>`;

function panel(measure, left, runs) {
  const peakOf = (samples) => Math.max(...samples.map((sample) => sample[measure]));
  const highest = Math.max(1, ...Object.values(runs).map(peakOf));
  const x = (seconds) => left + (PLOT.width * seconds) / ENDS_AT_S;
  const y = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * value) / highest;
  const [from, to] = [x(FAILS_AT_S), x(MENDS_AT_S)];

  function curve([kind, samples]) {
    const peak = peakOf(samples);
    const count = peak.toLocaleString('en-US');
    const peakX = x(samples.findLast((sample) => sample[measure] === peak).seconds);
    return [
      line(kind, samples.map((sample) => [x(sample.seconds), y(sample[measure])])),
      text(kind, peakX + 5, y(peak) + (measure === 'backlog' ? 0 : 4), count),
    ];
  }
  return [
    text('head', left, PLOT.top - 20, PANELS[measure]),
    `<rect class="outage" x="${from.toFixed(1)}" y="${PLOT.top - 10}" width="${(to - from).toFixed(1)}" ` +
      `height="${PLOT.bottom - PLOT.top + 10}"/>`,
    text('note', from + 5, PLOT.top + 6, 'outage'),
    line('axis', [[x(0), PLOT.bottom], [x(ENDS_AT_S), PLOT.bottom]]),
    ...Array.from({ length: ENDS_AT_S / 60 + 1 }, (_, minute) =>
      text('note', x(minute * 60), PLOT.bottom + 20, minute * 60 < ENDS_AT_S ? minute : `${minute} min`, 'middle')),
    ...Object.entries(runs).flatMap(curve),
  ];
}

/** Takes the samples of a run with each consumer. */
export function draw(ours, plain) {
  const title = `${PER_SECOND} messages a second, and a service that answers 500 for ${MENDS_AT_S - FAILS_AT_S} seconds`;
  const key = (kind, left, words) => [line(kind, [[left, 47], [left + 24, 47]]), text(kind, left + 32, 52, words)];
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${HEIGHT}" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img">`,
    `<title>${title}</title><style>${STYLE}</style>`,
    `<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${HEIGHT - 1}" rx="6"/>`,
    text('head', MARGIN, 28, title),
    ...key('ours', MARGIN, 'tripgate'),
    ...key('plain', MARGIN + 120, 'a plain consumer: five tries, with backoff'),
    ...Object.keys(PANELS).flatMap((measure, i) => panel(measure, MARGIN + i * (PANEL_WIDTH + GAP), { plain, ours })),
    '</svg>\n',
  ].join('\n');
}
