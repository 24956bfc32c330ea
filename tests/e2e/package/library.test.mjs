// Every way to build against the library. Each makes tools/examples/receive.c, which then receives.
import assert from 'node:assert/strict';
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { start, tempDir } from '../harness/index.mjs';
import { loadgen } from '../harness/loadgen.mjs';
import { BUILD, SOURCE, sh, wordsOf } from './installed.mjs';

const EXAMPLE = '/usr/share/doc/tripgate/tools/examples/receive.c';
const HEADERS = '/usr/include/tripgate';

// `cmake --install`, and then a move.
const moved = join(tempDir(), 'moved');
await sh('cmake --install "$1" --prefix "$2.first" && mv "$2.first" "$2"', BUILD, moved);
const movedLibrary = (await sh('dirname "$(find "$1" -name libtripgate.a)"', moved)).trim();

/** `library` is the folder whose shared library the program must load, or null for none. */
async function expectToReceive(t, program, library) {
  const env = library === movedLibrary ? { LD_LIBRARY_PATH: library } : {};
  const loaded = await sh('LD_LIBRARY_PATH=$2 ldd "$1"', program, env.LD_LIBRARY_PATH ?? '');
  assert.doesNotMatch(loaded, /jemalloc|libsystemd/);
  if (library) assert.match(loaded, new RegExp(`=> \\S*${library}\\S*/libtripgate\\.so\\.\\d`));
  else assert.doesNotMatch(loaded, /libtripgate/);

  const load = await loadgen(t, 'load', ['--queue', 'orders', '--count', 100, '--size', 8]);
  env.TRIPGATE_CONNECTION_STRING = load.address;
  const receiver = start(t, program, ['--source', 'orders'], { env });
  await receiver.until(() => receiver.stdout.split('Handled').length > 100, 'it handled them');
  const ledger = await load.result();
  assert(ledger.balanced && ledger.completed === 100, JSON.stringify(ledger));
}

/** Builds a CMake project that gets the library with `lines`, and returns its program. */
async function buildProject(lines, target, ...options) {
  const folder = tempDir();
  writeFileSync(join(folder, 'CMakeLists.txt'), `
    cmake_minimum_required(VERSION 3.20)
    project(user LANGUAGES C)
    ${lines}
    add_executable(receive ${EXAMPLE})
    target_link_libraries(receive PRIVATE ${target})`);
  await sh('cd "$1"; cmake -S . -B out -G Ninja "${@:2}"; cmake --build out', folder, ...options);
  return join(folder, 'out/receive');
}

describe('building against it', { concurrency: 2 }, () => {
  test('FetchContent, from a git URL', async (t) => {
    const commit = (await sh('git -C "$1" rev-parse HEAD', SOURCE)).trim();
    const program = await buildProject(`
      include(FetchContent)
      FetchContent_Declare(tripgate GIT_REPOSITORY "file://${SOURCE}" GIT_TAG ${commit})
      FetchContent_MakeAvailable(tripgate)`, 'tripgate::tripgate');
    await expectToReceive(t, program, null);
  });

  for (const [where, prefix, library] of [['packaged', '', '/lib'], ['moved', moved, movedLibrary]]) {
    for (const [compiler, module] of [
      ['gcc', 'tripgate'],
      ['gcc', '--static tripgate'],
      ['clang', 'tripgate-static'],
    ]) {
      test(`${where}: ${compiler} and pkg-config ${module}`, async (t) => {
        const program = join(tempDir(), 'receive');
        const flags = await sh(
          `PKG_CONFIG_PATH=$1 pkg-config --cflags --libs ${module}`,
          prefix && `${library}/pkgconfig`,
        );
        if (prefix) assert(flags.includes(`-I${prefix}/`) && flags.includes(`-L${prefix}/`), flags);
        const chosen = module.startsWith('--') ? flags.replace('-ltripgate', '-l:libtripgate.a') : flags;
        await sh(`${compiler} -Wall -Wextra -Werror "$@"`, EXAMPLE, '-o', program, ...wordsOf(chosen));
        await expectToReceive(t, program, module === 'tripgate' ? library : null);
      });
    }

    test(`${where}: find_package`, async (t) => {
      const lines = 'find_package(tripgate 0.1 REQUIRED)';
      const program = await buildProject(lines, 'tripgate::tripgate', `-DCMAKE_PREFIX_PATH=${prefix}`);
      await expectToReceive(t, program, library);
    });

    test(`${where}: find_package, static`, async (t) => {
      const lines = 'find_package(tripgate REQUIRED COMPONENTS static)';
      const program = await buildProject(lines, 'tripgate::static', `-DCMAKE_PREFIX_PATH=${prefix}`);
      await expectToReceive(t, program, null);
    });
  }
});

const declared = readdirSync(HEADERS)
  .flatMap((name) => [...readFileSync(join(HEADERS, name), 'utf8').matchAll(/^TG_API[^;]*?\b(tg_\w+)\(/gm)])
  .map((match) => match[1])
  .sort();

test('both libraries export what the headers declare and nothing else, the shared one with versions', async () => {
  assert(declared.includes('tg_receiver_run'));
  const list = async (line) => wordsOf(await sh(line, `${movedLibrary}/libtripgate`));
  assert.deepEqual((await list('nm -gj --defined-only "$1.a"')).sort(), declared);
  const exported = (await list('nm -Dj --defined-only "$1.so"')).filter((name) => !name.startsWith('TRIPGATE_'));
  const versioned = exported.map((name) => /^(\w+)@@TRIPGATE_\d+\.\d+$/.exec(name)?.[1] ?? `${name}, unversioned`);
  assert.deepEqual(versioned.sort(), declared);
});

test('the archive holds machine code, and none for one compiler alone', async () => {
  assert.doesNotMatch(await sh('objdump -h "$1"', `${movedLibrary}/libtripgate.a`), /lto/);
});

test('each header stands alone in C and C++, and C++ links every function', async () => {
  const strict = '-Wall -Wextra -Wpedantic -Werror';
  for (const compiler of ['gcc -xc -std=c11', 'g++ -xc++ -std=c++11', 'clang++ -xc++ -std=c++20']) {
    await sh(`${compiler} ${strict} -fsyntax-only ${HEADERS}/*.h`);
  }
  const source = join(tempDir(), 'all.cpp');
  writeFileSync(source, `#include <tripgate/tripgate.h>
    ${declared.map((name) => `auto *volatile use_${name} = &${name};`).join('\n')}
    int main() { return !*tg_version(); }`);
  await sh(`g++ ${strict} "$1" -o "$1.out" $(pkg-config --cflags --libs tripgate); "$1.out"`, source);
});
