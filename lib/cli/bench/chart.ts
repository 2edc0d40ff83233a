import { formatTable, widthOf } from '../table';
import type { Terminal } from '../terminal';
import { formatCount, formatDuration, formatSize } from '../units';
import type { Measurement } from './measure';

const PERCENTILES = ['p50', 'p90', 'p99', 'max'] as const;
const EIGHTHS = ['', ...'▏▎▍▌▋▊▉'];
const [NARROWEST_BAR, WIDEST_BAR] = [8, 40];

interface Row {
  cells: string[];
  bytesPerSecond?: number;
}

/** Anything above zero shows. */
function bar(share: number, width: number): string {
  const eighths = Math.max(1, Math.round(share * width * 8));
  return '█'.repeat(eighths >> 3) + EIGHTHS[eighths % 8];
}

/** A block for each operation. All bars are on one scale. */
export function chart(results: Measurement[], terminal: Terminal): string[] {
  const operations = [...new Set(results.map(({ operation }) => operation))];
  const rows = operations.flatMap<Row>((operation) => [
    { cells: [''] },
    {
      cells: [operation.toUpperCase(), ...PERCENTILES, 'ops/s', 'bandwidth'].map((heading) =>
        terminal.paint('bold', heading),
      ),
    },
    ...results
      .filter((result) => result.operation === operation)
      .map(({ size, latencyUs, operationsPerSecond, bytesPerSecond }) => ({
        bytesPerSecond,
        cells: [
          formatSize(size),
          ...PERCENTILES.map((name) => formatDuration(latencyUs[name] / 1000)),
          formatCount(operationsPerSecond),
          `${formatSize(bytesPerSecond)}/s`,
        ],
      })),
  ]);
  const everyColumn = [...Array(PERCENTILES.length + 3).keys()];
  const lines = formatTable(
    rows.map(({ cells }) => cells),
    everyColumn,
  );
  const room = terminal.columns - Math.max(...lines.map(widthOf)) - 3;
  const width = Math.min(Math.max(room, NARROWEST_BAR), WIDEST_BAR);
  const fastest = Math.max(...results.map(({ bytesPerSecond }) => bytesPerSecond));
  return rows.map((row, index) =>
    row.bytesPerSecond
      ? `${lines[index]}  ${terminal.paint('cyan', bar(row.bytesPerSecond / fastest, width))}`
      : lines[index],
  );
}
