import { stripVTControlCharacters } from 'node:util';

export const widthOf = (text: string): number => stripVTControlCharacters(text).length;

/** Lines up cells in columns. A cell with several lines makes its row that high. */
export function formatTable(rows: string[][], rightAligned: number[] = []): string[] {
  const lines = rows.flatMap((row) => {
    const cells = row.map((cell) => cell.split('\n'));
    const height = Math.max(...cells.map((cell) => cell.length));
    return Array.from({ length: height }, (_, line) => cells.map((cell) => cell[line] ?? ''));
  });
  const widths: number[] = [];
  for (const line of lines) {
    line.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, widthOf(cell))));
  }
  const pad = (cell: string, column: number): string => {
    const padding = ' '.repeat(widths[column] - widthOf(cell));
    return rightAligned.includes(column) ? padding + cell : cell + padding;
  };
  return lines.map((line) => line.map(pad).join('  ').trimEnd());
}
