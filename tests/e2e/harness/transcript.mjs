// Plays a guide as its reader would: saves its files, types its `$` lines, and compares what they print.
import assert from 'node:assert/strict';
import { cpSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

import { freePort } from './network.mjs';
import { binary, run, start } from './process.mjs';
import { tempDir, waitFor } from './support.mjs';

const inTree = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
const PORT = /(?<=127\.0\.0\.1:|PORT=)\d+/g;
/** A reader is slower than a test, so commands that change nothing are repeated until the output has come. */
const ONLY_LOOKS = /^(cat|sqlite3|tripgate (status|held|dlq list))\b/;

async function withFreePorts(text) {
  const ports = new Map();
  for (const port of new Set(text.match(PORT))) ports.set(port, await freePort());
  return text.replace(PORT, (port) => ports.get(port));
}

/** Whether the output has these lines, in order. `...` is any text, and spaces are not counted. */
function shows(output, lines) {
  const squeezed = (line) => line.trim().replace(/\s+/g, ' ');
  const literal = (text) => text.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&');
  const patterns = lines.map((line) => `^${squeezed(line).split('...').map(literal).join('.*')}$`);
  return new RegExp(patterns.join('[^]*'), 'm').test(output.split('\n').map(squeezed).join('\n'));
}

/** Each command is a shell of its own, so this keeps what one shell would: variables and jobs. */
class Terminal {
  cwd = tempDir();
  env = { PATH: `${binary('.')}:${process.env.PATH}` };
  jobs = [];

  constructor(t) {
    this.t = t;
    cpSync(inTree('tools/examples'), this.cwd, { recursive: true });
    symlinkSync(inTree('tests/e2e/node_modules'), join(this.cwd, 'node_modules'));
  }

  async type(command, expected) {
    const { t, cwd, env } = this;
    const [, name, value] = /^export (\w+)='?(.*?)'?$/.exec(command) ?? [];
    if (name) {
      env[name] = value;
    } else if (command.endsWith('&')) {
      const job = start(t, '/bin/sh', ['-c', `exec env ${command.slice(0, -1)}`], { cwd, env });
      this.jobs.push(Object.assign(job, { command }));
      await job.until(() => shows(job.stdout, expected), `${command} printed ${expected}`);
    } else {
      let shell;
      const succeeds = async () => {
        shell = await run(t, '/bin/sh', ['-c', command.replace('$!', this.jobs.at(-1)?.pid)], { cwd, env });
        return shell.status === 0 && shows(shell.stdout + shell.stderr, expected);
      };
      const wanted = () => `${command} to succeed and print:\n${expected.join('\n')}${shell.tail}`;
      if (ONLY_LOOKS.test(command)) await waitFor(succeeds, wanted);
      else assert(await succeeds(), `expected ${wanted()}`);
    }
  }
}

/** A code block whose first line is a comment with a file's name is saved, and a `console` block is typed. */
export async function playGuide(t, markdown) {
  const terminal = new Terminal(t);
  for (const [, language, block] of (await withFreePorts(markdown)).matchAll(/^```(\w+)\n(.*?)^```/gms)) {
    const file = /^(?:#|\/\/) (\w+\.\w+)\n/.exec(block)?.[1];
    if (file) writeFileSync(join(terminal.cwd, file), block);
    if (language !== 'console') continue;
    for (const step of block.replaceAll('\\\n', '').split(/^\$ /m).slice(1)) {
      const [command, ...expected] = step.trimEnd().split('\n');
      await terminal.type(command, expected);
    }
  }
  const receiver = terminal.jobs.find(({ command }) => command.startsWith('tripgate run'));
  assert(receiver, 'the guide runs no receiver');
  if (!receiver.logged('stopping').length) receiver.signal('SIGTERM');
  assert.equal(await receiver.exited(), 0, receiver.tail);
}
