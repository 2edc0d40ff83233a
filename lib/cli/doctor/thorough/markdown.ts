/** A report as one block of code, which reads the same in a terminal and in an issue. */
import type { Terminal } from '../../terminal';
import type { Verdict } from '../finding';
import { formatVerdict, MACHINE_HEADING, messageColumn } from '../format';
import type { DeviceFacts } from './facts';
import type { Report } from './report';

const LINE_WIDTH = 100;
const CHECK_WIDTH = 'datagram-endpoints'.length;
const FACT_COLUMN = messageColumn(CHECK_WIDTH);
const HEXADECIMAL = ['vendorId', 'vendorPartId', 'hardwareVersion', 'capabilityFlags'];

/** No text can then begin a line, and so end the block. */
const onOneLine = (text: string): string => text.replace(/\s+/g, ' ');

function formatFact(name: string, words: string[]): string[] {
  const lines = [`  ${name}`.padEnd(FACT_COLUMN - 1)];
  for (const word of words.length > 0 ? words : ['none']) {
    const { length } = lines.at(-1)!;
    if (length > FACT_COLUMN && length + word.length >= LINE_WIDTH) {
      lines.push(' '.repeat(FACT_COLUMN - 1));
    }
    lines[lines.length - 1] += ` ${onOneLine(word)}`;
  }
  return lines;
}

function formatFacts({ driver, driverVersion, opened, quirks }: DeviceFacts): string[] {
  const limit = ([key, value]: [string, number]): string =>
    `${key}=${HEXADECIMAL.includes(key) ? `0x${value.toString(16)}` : value}`;
  const facts = {
    driver: [driver ?? 'unknown', ...(driverVersion ? [driverVersion] : [])],
    quirks,
    ...(opened && {
      transport: [opened.transport],
      firmware: opened.firmware ? [opened.firmware] : [],
      capabilities: Object.entries(opened.capabilities).flatMap(([key, has]) => (has ? key : [])),
      limits: Object.entries(opened.limits).map(limit),
    }),
  };
  return Object.entries(facts).flatMap(([name, words]) => formatFact(name, words));
}

export function formatReport(report: Report, terminal: Terminal): string[] {
  const heading = (text: string): string => terminal.paint('bold', text);
  const verdict = (each: Verdict & { check: string }): string[] =>
    formatVerdict({ ...each, message: onOneLine(each.message) }, CHECK_WIDTH, terminal);
  const findingsOf = (name?: string): string[] =>
    report.findings.filter(({ device }) => device === name).flatMap(verdict);
  const selfChecksOf = (name: string): string[] =>
    report.selfChecks
      .filter(({ device }) => device === name)
      .flatMap((result, index, all) => [
        ...(all[index - 1]?.port === result.port
          ? []
          : ['', heading(`${name} port ${result.port}`)]),
        ...verdict(result),
      ]);
  return [
    '```text',
    heading(MACHINE_HEADING),
    ...Object.entries(report.versions).flatMap(([name, version]) => formatFact(name, [version])),
    ...findingsOf(),
    ...report.devices.flatMap((device) => [
      '',
      heading(device.name),
      ...formatFacts(device),
      ...findingsOf(device.name),
      ...selfChecksOf(device.name),
    ]),
    '```',
  ];
}
