// The long form's figures, as Markdown tables.
const BACKENDS = { uring: 'io_uring', epoll: 'epoll' };

const grouped = (value) => value?.toLocaleString('en-US') ?? 'not measured';
const series = (values) => values.map(Math.round).join(', ');
const title = (name) => name[0].toUpperCase() + name.slice(1);
const line = (cells) => `| ${cells.join(' | ')} |\n`;
const table = (head, rows) => `${line(head)}|${'---|'.repeat(head.length)}\n${rows.map(line).join('')}`;

export class Figures {
  /** By broker, then by backend. */
  #kills = new Map();
  #soaks = new Map();

  constructor(brokers) {
    for (const name of brokers) {
      this.#kills.set(name, {});
      this.#soaks.set(name, {});
    }
  }

  noteKills(broker, io, result) {
    this.#kills.get(broker)[io] = result;
  }

  noteSoak(broker, io, result) {
    this.#soaks.get(broker)[io] = result;
  }

  killTable(heading) {
    const rows = [...this.#kills].map(([name, { uring, epoll }]) => {
      const counts = [uring, epoll].flatMap((each) => each?.highestDeliveryCount ?? []);
      const highest = counts.length ? Math.max(...counts) : undefined;
      return [title(name), ...[uring?.duplicates, epoll?.duplicates, highest].map(grouped)];
    });
    const columns = ['Duplicates, io_uring', 'Duplicates, epoll', 'Highest delivery count'];
    return table([heading, ...columns], rows);
  }

  soakTable(heading) {
    const row = (name, { heapKib, residentKib, descriptors, connections, duplicates }) => [
      name,
      ...[heapKib, residentKib, descriptors].map(series),
      ...[connections, duplicates].map(grouped),
    ];
    const rows = [...this.#soaks].flatMap(([name, runs]) =>
      Object.entries(BACKENDS)
        .filter(([io]) => runs[io])
        .map(([io, backend]) => row(`${title(name)}, ${backend}`, runs[io])),
    );
    const columns = ['Live heap, KiB', 'Anonymous memory, KiB', 'Descriptors', 'Connections', 'Duplicates'];
    return table([heading, ...columns], rows);
  }
}
