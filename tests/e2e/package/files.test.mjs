import assert from 'node:assert/strict';
import { lstatSync, readFileSync } from 'node:fs';
import { test } from 'node:test';

import { brokenLinks } from '../harness/links.mjs';
import { rideOutOutage } from '../harness/outage.mjs';
import { BUILD, SOURCE, commandsInHelp, sh, wordsOf } from './installed.mjs';

const UNIT = '/usr/lib/systemd/system/tripgate@.service';
const files = wordsOf(await sh('dpkg -L tripgate')).filter((path) => lstatSync(path).isFile());

test('the installed program rides out an outage', (t) => rideOutOutage(t, ['/usr/bin/tripgate']));

test('the package depends on every library that its files load', async () => {
  const depends = await sh('dpkg-query -Wf "\\${Depends}" tripgate');
  const programs = files.filter((path) => /^\/usr\/bin\/|\.so\./.test(path));
  const needed = new Set((await sh('objdump -p "$@"', ...programs)).match(/(?<=NEEDED +)\S+/g));
  assert(needed.has('libjemalloc.so.2'));
  const provided = await sh('dpkg -L "$@"', ...depends.match(/(?<=^|, )[^ ,]+/g));
  assert.deepEqual([...needed].filter((library) => !provided.includes(`/${library}\n`)), []);
  assert.match(depends, /ca-certificates/);
});

test('the package has the notice of everything that is compiled into it', async (t) => {
  const INPUTS_OF_INSTALLED_CODE = String.raw`
    /^[^ ]/ { installed = /^(src\/cli\/|tools\/loadgen\/)?CMakeFiles\// }
    installed && /^ +\/usr\// && !seen[$1]++ { print $1 }`;
  const inputs = wordsOf(await sh('ninja -C "$1" -t deps | awk "$2"', BUILD, INPUTS_OF_INSTALLED_CODE));
  const foreign = inputs.filter((path) => !path.startsWith(`${SOURCE}/`));
  // Declarations leave nothing in a program. Function bodies do, also those within macros.
  const hasCode = (path) => /\)[\s\\]*\{[^}]*\b(return|if)\b/.test(readFileSync(path, 'utf8').replace(/\/\*.*?\*\//gs, ''));
  const owners = new Set((await sh('dpkg-query --search "$@"', ...foreign.filter(hasCode))).match(/^[^:]+/gm));
  // The licences of the compiler, the C library and the kernel's headers ask for no notice here.
  const owed = [...owners].filter((name) => !/^(libc6-dev|linux-libc-dev|libgcc-|libclang-)/.test(name));
  assert(owed.includes('uthash-dev'), `only ${owed} were found`);
  t.diagnostic(`Compiled in: ${owed.join(', ')}`);

  for (const name of owed) {
    const notice = `/usr/share/doc/tripgate/third-party/${name}/copyright`;
    assert(files.includes(notice), `the package lacks ${notice}`);
    assert.deepEqual(readFileSync(notice), readFileSync(`/usr/share/doc/${name}/copyright`));
  }
});

test('installing starts and enables nothing', async () => {
  for (const part of wordsOf(await sh('dpkg-query --control-list tripgate'))) {
    if (part === 'md5sums') continue;
    const script = await sh('dpkg-query --control-show tripgate "$1"', part);
    assert.equal(script.replace(/^\s*(#!.*|set -e|if \[.*\]; then|ldconfig|fi)$/gm, '').trim(), '');
  }
  assert.deepEqual(files.filter((path) => /\/systemd\/|^\/etc/.test(path)), [UNIT]);
});

test('the alerts and the dashboard are installed, without their tests', () => {
  const monitoring = files.flatMap((path) => /\/deploy\/monitoring\/(.*)/.exec(path)?.[1] ?? []);
  assert.deepEqual(monitoring.sort(), ['alerts.yml', 'collector.yaml', 'dashboard.json']);
});

test('every link in the installed manual leads somewhere', () => {
  const pages = files.filter((path) => path.endsWith('.md'));
  assert(pages.includes('/usr/share/doc/tripgate/docs/guides/first-run.md'));
  assert.deepEqual(brokenLinks(pages), []);
});

test('no file names a folder of the machine that built it', () => {
  for (const folder of [SOURCE, BUILD]) {
    assert.deepEqual(files.filter((path) => readFileSync(path).includes(`${folder}/`)), []);
  }
});

test('systemd finds no fault in the unit, and little exposure', async (t) => {
  assert.equal(await sh('systemd-analyze verify --man=no tripgate@orders.service'), '');
  const report = await sh('systemd-analyze security --offline=true --threshold=15 "$1"', UNIT);
  t.diagnostic(/Overall exposure.*\d\.\d \w+/.exec(report)[0]);
});

test('the manual page sets without a warning, and has every command and flag', async () => {
  const groff = 'zcat /usr/share/man/man1/tripgate.1.gz | groff -man -Tascii -P-cbou';
  assert.equal(await sh(`${groff} -ww -z`), '');
  const page = await sh(groff);
  for (const [name, flags] of await commandsInHelp()) {
    const section = new RegExp(`^ {3}tripgate ${name}\n(.*?)^ {0,3}\\S`, 'ms').exec(page);
    assert(section, `no section on ${name}`);
    const listed = (name === 'run' ? page : section[1]).match(/--[\w-]+/g) ?? [];
    const isListed = (flag) => listed.includes(flag) || listed.includes(flag.replace(/-file$/, ''));
    assert.deepEqual(flags.filter((flag) => !isListed(flag)), [], name);
  }
});
