import type { Command } from './command';
import { HELP, type Option, type Role } from './options';
import { formatTable } from './table';
import type { Terminal } from './terminal';

const HEADINGS: [Role | undefined, string][] = [
  ['client', 'Client options'],
  ['server', 'Server options'],
  [undefined, 'Options'],
];

function section(terminal: Terminal, heading: string, lines: string[]): string[] {
  if (lines.length === 0) return [];
  return ['', terminal.paint('bold', `${heading}:`), ...lines.map((line) => `  ${line}`)];
}

function optionRow(name: string, { short, value, help, default: preset }: Option): string[] {
  return [
    `${short ? `-${short},` : '   '} --${name}${value ? ` ${value.name}` : ''}`,
    preset === undefined ? help : `${help} (default: ${preset})`,
  ];
}

export function commandHelp(command: Command, terminal: Terminal): string[] {
  const options = Object.entries<Option>({ ...command.options, help: HELP });
  const lines = formatTable(options.map(([name, option]) => optionRow(name, option)));
  const invocation = (rest: string): string => `node-rdma ${command.name} ${rest}`.trimEnd();
  return [
    command.description,
    ...section(terminal, 'Usage', command.usage.map(invocation)),
    ...HEADINGS.flatMap(([role, heading]) => {
      const ofRole = lines.filter((_, index) => options[index][1].role === role);
      return section(terminal, heading, ofRole);
    }),
    ...section(terminal, 'Examples', command.examples.map(invocation)),
    ...section(terminal, 'Exit status', command.exitStatuses.split('\n')),
  ];
}

export function programHelp(commands: Command[], terminal: Terminal): string[] {
  const options = [
    optionRow('version', { short: 'V', help: 'Show the version' }),
    optionRow('help', { ...HELP, help: 'Show this help, or after a command, its own' }),
  ];
  return [
    "Inspect, test and measure RDMA, on this machine's devices or on software ones.",
    ...section(terminal, 'Usage', ['node-rdma COMMAND [options]']),
    ...section(
      terminal,
      'Commands',
      formatTable(commands.map((each) => [each.name, each.summary])),
    ),
    ...section(terminal, 'Options', formatTable(options)),
  ];
}
