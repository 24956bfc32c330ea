// What a running program has allocated and not freed, from jemalloc's profiler. Unlike resident
// memory, this leaves out the allocator's caches, and pages that were mapped early and touched late.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';

import { binary, tempDir } from '../harness/index.mjs';

/** {bytes, blocks}, where `blocks` counts by the call stack that allocated them. */
function parse(text) {
  const heap = { bytes: 0, blocks: new Map() };
  for (const [, stack, blocks, bytes] of text.matchAll(/^@ (.*)\n +t\*: (\d+): (\d+)/gm)) {
    heap.bytes += Number(bytes);
    heap.blocks.set(stack, Number(blocks));
  }
  return heap;
}

export class HeapWatch {
  #folder = tempDir();
  #periods = [];
  /** For the program: every allocation is recorded, and a profile written after each 128 KiB. */
  env = {
    MALLOC_CONF: `prof:true,lg_prof_sample:0,lg_prof_interval:17,prof_prefix:${this.#folder}/new`,
  };

  /** Counts the profiles written since the last call towards a period, and returns their bytes. */
  read(period) {
    const sizes = [];
    for (const name of readdirSync(this.#folder).filter((each) => each.startsWith('new'))) {
      const path = join(this.#folder, name);
      const text = readFileSync(path, 'utf8');
      if (!/MAPPED_LIBRARIES:[^]*\[stack\]/.test(text)) continue; // it is still being written
      renameSync(path, join(this.#folder, `period-${period}`));
      const { bytes, blocks } = parse(text);
      const fewest = (this.#periods[period] ??= blocks);
      for (const [stack, count] of fewest) fewest.set(stack, Math.min(count, blocks.get(stack) ?? 0));
      sizes.push(bytes);
    }
    return sizes;
  }

  /**
   * Fails if some call stack held `step` more blocks in each period than in the one before, going by
   * the fewest. A leak does that however small its blocks are. A pool grows only at a record burst.
   */
  assertNoLeak(periods, step) {
    const floors = Array.from({ length: periods }, (_, n) => this.#periods[n]);
    assert(floors.every((each) => each?.size > 0), 'a period has no heap profile: is jemalloc there?');
    const rising = [...floors.at(-1).keys()]
      .map((stack) => floors.map((each) => each.get(stack) ?? 0))
      .filter((counts) => counts.every((count, n) => n === 0 || count >= counts[n - 1] + step));
    if (rising.length === 0) return;
    assert.fail(`a leak, in blocks by period: ${rising.join('; ')}\n${this.growth(1, periods - 1)}`);
  }

  /** The functions that allocated what was added between two periods, for the text of a failure. */
  growth(from, to) {
    const [base, last] = [from, to].map((n) => join(this.#folder, `period-${n}`));
    const args = ['--text', '--cum', '--inuse_objects', `--base=${base}`, binary('tripgate'), last];
    return spawnSync('jeprof', args, { encoding: 'utf8' }).stdout?.slice(0, 4000) ?? '';
  }
}
