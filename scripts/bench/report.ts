/** What a benchmark reports, and its rendering as a Markdown table. */

export interface Sample {
  median: number;
  min: number;
  max: number;
  /** Each round's result, in the order of measuring. */
  rounds: number[];
}

export interface Target {
  /** The figure that is compared with the target. */
  value: number;
  atMost?: number;
  atLeast?: number;
}

export type Cell = string | number | Sample | Target;

export interface Table {
  title: string;
  rows: Record<string, Cell>[];
}

export function sampleOf(values: number[]): Sample {
  const sorted = values.toSorted((a, b) => a - b);
  return {
    median: sorted[sorted.length >> 1],
    min: sorted[0],
    max: sorted.at(-1)!,
    rounds: values,
  };
}

/** The median of each round's ratio. Two medians could come from a fast spell and a slow one. */
export function ratioOf(sample: Sample, base: Sample): number {
  return sampleOf(sample.rounds.map((value, round) => value / base.rounds[round])).median;
}

/**
 * Runs the contenders in turn, `rounds` times, so that a change in the machine's speed affects all
 * alike.
 */
export async function alternate<Name extends string>(
  rounds: number,
  contenders: Record<Name, () => number | Promise<number>>,
): Promise<Record<Name, Sample>> {
  const names = Object.keys(contenders) as Name[];
  const values = names.map((): number[] => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, name] of names.entries()) values[index].push(await contenders[name]());
  }
  const samples = names.map((name, index) => [name, sampleOf(values[index])]);
  return Object.fromEntries(samples) as Record<Name, Sample>;
}

function format(cell: Cell | undefined): string {
  if (typeof cell === 'number') return Number(cell.toPrecision(3)).toLocaleString('en-US');
  if (typeof cell !== 'object') return cell ?? '';
  if ('median' in cell) return `${format(cell.median)} (${format(cell.min)}–${format(cell.max)})`;
  const { value, atMost, atLeast } = cell;
  const met = value <= (atMost ?? Infinity) && value >= (atLeast ?? -Infinity);
  const target = atMost === undefined ? `≥ ${atLeast}` : `≤ ${atMost}`;
  return `${format(value)} (${met ? 'target' : 'MISSES'} ${target})`;
}

export function render({ title, rows }: Table): string {
  const columns = [...new Set(rows.flatMap((row) => Object.keys(row)))];
  const lines = [columns, ...rows.map((row) => columns.map((column) => format(row[column])))];
  const widths = columns.map((_, i) => Math.max(...lines.map((line) => line[i].length)));
  lines.splice(
    1,
    0,
    widths.map((width) => '-'.repeat(width)),
  );
  const text = lines.map(
    (line) => `| ${line.map((cell, i) => cell.padEnd(widths[i])).join(' | ')} |`,
  );
  return `${title}\n\n${text.join('\n')}\n`;
}

/** A benchmark that runs in a process of its own calls this to hand over its tables. */
export function handOver(tables: Promise<Table[]>): void {
  tables.then(
    (result) => console.log(JSON.stringify(result)),
    (error) => {
      console.error(error);
      process.exit(1);
    },
  );
}
