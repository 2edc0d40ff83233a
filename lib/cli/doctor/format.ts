import type { Style, Terminal } from '../terminal';
import type { Verdict } from './finding';

const LABELS: Record<Verdict['status'], [Style, string]> = {
  ok: ['green', 'ok  '],
  warn: ['yellow', 'warn'],
  fail: ['red', 'FAIL'],
  skip: ['dim', 'skip'],
};

export const MACHINE_HEADING = 'This machine';

/** The column at which messages begin, given the width of the checks' names. */
export const messageColumn = (width: number): number => '  FAIL  '.length + width + 2;

export function formatVerdict(
  { check, status, message, fix = [], note }: Verdict & { check: string },
  width: number,
  terminal: Terminal,
): string[] {
  const indent = ' '.repeat(messageColumn(width));
  return [
    `  ${terminal.paint(...LABELS[status])}  ${check.padEnd(width)}  ${message}`,
    ...fix.map((command) => `${indent}$ ${terminal.paint('cyan', command)}`),
    ...(note ? [indent + terminal.paint('dim', note)] : []),
  ];
}
