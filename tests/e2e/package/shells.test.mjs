// The installed completion scripts, in the shells themselves.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { start, tempDir } from '../harness/index.mjs';
import { commandsInHelp, sh, wordsOf } from './installed.mjs';

const BASH_SCRIPT = '/usr/share/bash-completion/completions/tripgate';
const home = tempDir();
const FILE = join(home, 'authority.pem');
writeFileSync(FILE, '');

// What is typed up to the tab key, and what the last word becomes.
const CASES = [
  ['ru', 'run'],
  ['dl', 'dlq'],
  ['dlq rep', 'replay'],
  ['dlq replay --dry', '--dry-run'],
  ['run --sessions --io ep', 'epoll'],
  ['run --breaker=ob', '--breaker=observe'],
  [`check --ca-file ${home}/au`, FILE],
  [`run --password-file ${home}/au`, FILE],
  [`run --config ${home}/au`, FILE],
  ['run --http-version 1', '1.1'],
  ['run --dry', '--dry'],
  [`run --source ${home}/au`, `${home}/au`],
];

for (const [shell, setUp] of [
  ['bash --norc', `source ${BASH_SCRIPT}`],
  ['zsh -f', 'autoload compinit; compinit -u -D'],
]) {
  test(`${shell} completes at the tab key`, async (t) => {
    const terminal = start(t, '/usr/bin/script', ['-qc', `${shell} -i`, '/dev/null'], {
      interactive: true,
      env: { HOME: home, TERM: 'xterm' },
    });
    const answers = () => [...terminal.stdout.matchAll(/<<(\S+)>>\r\n/g)].map((match) => match[1]);
    terminal.write(`${setUp}; tripgate() { echo "<<\${@: -1}>>"; }; tripgate ready\n`);
    await terminal.until(() => answers().length === 1);
    for (const [index, [typed, completed]] of CASES.entries()) {
      terminal.write(`tripgate ${typed}\t\n`);
      assert.equal(await terminal.until(() => answers()[index + 1]), completed, typed);
    }
    terminal.write('exit\n');
    await terminal.exited();
  });
}

const inFish = async (line) =>
  wordsOf(await sh('HOME=$1 fish -c \'complete -C "$argv"\' "$2" | cut -f1', home, `tripgate ${line}`));

test('fish completes', async () => {
  for (const [typed, completed] of CASES) {
    const last = typed.split(' ').at(-1);
    const offers = (await inFish(typed)).filter((offer) => offer.startsWith(last));
    assert.deepEqual(offers, completed === last ? [] : [completed], typed);
  }
});

test('each command is offered the flags of its --help, and no others', async () => {
  const inBash = `source ${BASH_SCRIPT}; COMP_WORDS=(tripgate $1 --); COMP_CWORD=$((\${#COMP_WORDS[@]} - 1))
    _tripgate tripgate -- "\${1##* }" || true; echo "\${COMPREPLY[@]}"`;
  for (const [name, flags] of await commandsInHelp()) {
    const expected = [...flags, '--help'].sort();
    assert.deepEqual(wordsOf(await sh(inBash, name)).sort(), expected, name);
    assert.deepEqual((await inFish(`${name} --`)).sort(), expected, name);
  }
});
