import { plural } from '../core/format';
import type { Command } from './command';
import { chosenDevice } from './device-name';
import { examine } from './doctor/examine';
import type { Finding } from './doctor/finding';
import { Exit } from './exit';
import { JSON_OUTPUT } from './options';
import { listOf } from './suggest';
import type { Style, Terminal } from './terminal';

const LABELS: Record<Finding['status'], [Style, string]> = {
  ok: ['green', 'ok  '],
  warn: ['yellow', 'warn'],
  fail: ['red', 'FAIL'],
  skip: ['dim', 'skip'],
};
const CHECK_WIDTH = 'device-node'.length;
const INDENT = ' '.repeat('  FAIL  '.length + CHECK_WIDTH + 2);

const options = { json: JSON_OUTPUT };

/** Prints findings as they come, with a heading for each device. */
function printer(terminal: Terminal): (finding: Finding) => void {
  let heading: string | undefined;
  return ({ device = 'This machine', check, status, message, fix = [], note }) => {
    if (device !== heading)
      terminal.print(...(heading ? [''] : []), terminal.paint('bold', device));
    heading = device;
    terminal.print(
      `  ${terminal.paint(...LABELS[status])}  ${check.padEnd(CHECK_WIDTH)}  ${message}`,
      ...fix.map((command) => `${INDENT}$ ${terminal.paint('cyan', command)}`),
      ...(note ? [INDENT + terminal.paint('dim', note)] : []),
    );
  };
}

function conclusion(working: string[], failures: number, warnings: number): string {
  const verdict = working.length > 0 ? `RDMA works on ${listOf(working)}` : 'RDMA cannot work here';
  const counts = [
    ...(failures > 0 ? [plural(failures, 'failure')] : []),
    ...(warnings > 0 ? [plural(warnings, 'warning')] : []),
  ];
  return counts.length > 0 ? `${verdict}: ${listOf(counts)}.` : `${verdict}.`;
}

export const doctor: Command<typeof options> = {
  name: 'doctor',
  summary: 'Check that RDMA works here, and say how to fix what does not',
  description:
    'Check the libraries, modules, device nodes, providers, limits, ports and addresses, then move\n' +
    'bytes through each device. It changes nothing. Run it as the user that runs your program.',
  usage: ['[DEVICE] [options]'],
  options,
  examples: ['', 'mlx5_0 --json'],
  exitStatuses:
    '0 no check failed, 1 a check failed but some device works, 2 wrong usage, 3 no device works',

  async run({ values, operands }, { terminal, signal }) {
    const findings = await examine({
      device: chosenDevice(operands),
      signal,
      onFinding: values.json ? undefined : printer(terminal),
      onTransfer: (device) => terminal.progress(`moving bytes through ${device}`),
    });
    const having = (wanted: Finding['status']): Finding[] =>
      findings.filter(({ status }) => status === wanted);
    const transfers = having('ok').filter(({ check }) => check === 'transfer');
    const working = [...new Set(transfers.map(({ device }) => device!))];
    const failures = having('fail').length;

    if (values.json) terminal.printJson({ working, findings });
    else terminal.print('', conclusion(working, failures, having('warn').length));
    if (working.length === 0) return Exit.noRdma;
    return failures > 0 ? Exit.failure : Exit.success;
  },
};
