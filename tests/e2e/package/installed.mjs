// What the tests of the installed package share. .ci/package runs them.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export const SOURCE = fileURLToPath(new URL('../../..', import.meta.url)).replace(/\/$/, '');
export const BUILD = process.env.TRIPGATE_BUILD;

/** Runs a shell line, whose $1 and so on are `args`. Returns all that it printed; throws if it fails. */
export async function sh(line, ...args) {
  const words = ['-o', 'pipefail', '-ec', `exec 2>&1; ${line}`, 'bash', ...args];
  try {
    return (await promisify(execFile)('bash', words, { cwd: '/', timeout: 300_000 })).stdout;
  } catch (error) {
    throw new Error(`${line}\n${error.stdout}`, { cause: error });
  }
}

export const wordsOf = (text) => text.split(/\s+/).filter(Boolean);

/** Each command, with the flags that its --help lists: [[name, flags]]. */
export async function commandsInHelp() {
  const [commands] = /^Commands:.*?\n\n/ms.exec(await sh('tripgate --help'));
  const names = commands.match(/(?<=^ {2})[a-z][a-z-]*( [a-z][a-z-]*)?/gm);
  const flagsOf = async (name) => {
    if (name === 'help' || name === 'version') return [];
    const help = await sh(`tripgate ${name} --help`);
    return help.match(/^ {2}--.*/gm).flatMap((line) => line.match(/--[\w-]+/g));
  };
  return Promise.all(names.map(async (name) => [name, await flagsOf(name)]));
}
