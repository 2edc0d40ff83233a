import { listOf, plural } from '../core/format';
import type { Command } from './command';
import { examine } from './doctor/examine';
import type { Finding, Verdict } from './doctor/finding';
import { formatVerdict, MACHINE_HEADING } from './doctor/format';
import { formatReport } from './doctor/thorough/markdown';
import { compileReport } from './doctor/thorough/report';
import { OUT_OF_TIME } from './doctor/thorough/supervisor';
import type { Target } from './doctor/thorough/trial';
import { Exit, UsageError } from './exit';
import { JSON_OUTPUT, type Options } from './options';
import { chosenDevice, DEVICE_OPTION } from './places';
import type { Terminal } from './terminal';
import { duration } from './values';

const CHECK_WIDTH = 'device-node'.length;
/** Of `--time`, for each self-check. */
const SHARE_OF_TIME = 1 / 6;

const options = {
  device: { ...DEVICE_OPTION, short: 'd' },
  thorough: { help: 'Also try all that each device offers, and print a report for an issue' },
  time: {
    short: 't',
    value: { name: 'TIME', read: duration(1) },
    default: '1m',
    help: 'How long --thorough may take',
  },
  json: JSON_OUTPUT,
} satisfies Options;

/** Prints findings as they come, with a heading for each device. */
function printer(terminal: Terminal): (finding: Finding) => void {
  let heading: string | undefined;
  return ({ device = MACHINE_HEADING, ...finding }) => {
    if (device !== heading)
      terminal.print(...(heading ? [''] : []), terminal.paint('bold', device));
    heading = device;
    terminal.print(...formatVerdict(finding, CHECK_WIDTH, terminal));
  };
}

const count = (verdicts: Verdict[], wanted: Verdict['status']): number =>
  verdicts.filter(({ status }) => status === wanted).length;

function workingDevices(findings: Finding[]): string[] {
  const transfers = findings.filter(({ check, status }) => check === 'transfer' && status === 'ok');
  return [...new Set(transfers.map(({ device }) => device!))];
}

function conclusion(working: string[], findings: Finding[]): string {
  const [failures, warnings] = [count(findings, 'fail'), count(findings, 'warn')];
  const verdict = working.length > 0 ? `RDMA works on ${listOf(working)}` : 'RDMA cannot work here';
  const counts = [
    ...(failures > 0 ? [plural(failures, 'failure')] : []),
    ...(warnings > 0 ? [plural(warnings, 'warning')] : []),
  ];
  return counts.length > 0 ? `${verdict}: ${listOf(counts)}.` : `${verdict}.`;
}

function tally(selfChecks: Verdict[]): string {
  const [passed, failed, skipped] = (['ok', 'fail', 'skip'] as const).map((status) =>
    count(selfChecks, status),
  );
  const late = selfChecks.filter(({ message }) => message === OUT_OF_TIME).length;
  const advice = late > 0 ? `, ${late} of them for lack of time: raise --time` : '';
  return `Self-checks: ${passed} passed, ${failed} failed, ${skipped} not tried${advice}.`;
}

function exitStatus(working: string[], verdicts: Verdict[]): number {
  if (working.length === 0) return Exit.noRdma;
  return count(verdicts, 'fail') > 0 ? Exit.failure : Exit.success;
}

export const doctor: Command<typeof options> = {
  name: 'doctor',
  summary: 'Check that RDMA works here, and say how to fix what does not',
  description:
    'Check the libraries, modules, device nodes, providers, limits, ports and addresses, then move\n' +
    'bytes through each device. It changes nothing. Run it as the user that runs your program.',
  usage: ['[DEVICE] [options]'],
  operands: '[DEVICE]',
  options,
  examples: ['', 'mlx5_0 --json', '--thorough > report.md'],
  exitStatuses:
    '0 no check failed, 1 a check failed but some device works, 2 wrong usage, 3 no device works',

  async run({ values: { device, json, thorough, time }, given, operands }, { terminal, signal }) {
    if (given.has('time') && !thorough) throw new UsageError('--time needs --thorough.');
    const timeout = time * SHARE_OF_TIME;
    const lastStart = performance.now() + time - timeout;
    const targets: Target[] = [];
    const findings = await examine({
      device: chosenDevice(operands, device),
      signal,
      onFinding: json || thorough ? undefined : printer(terminal),
      onTransfer(device, { port, addresses }) {
        targets.push({ device, port, addresses });
        terminal.progress(`moving bytes through ${device}`);
      },
    });
    if (!thorough) {
      const working = workingDevices(findings);
      if (json) terminal.printJson({ working, findings });
      else terminal.print('', conclusion(working, findings));
      return exitStatus(working, findings);
    }

    const report = await compileReport(findings, targets, {
      lastStart,
      timeout,
      signal,
      onCheck: ({ device, port }, name) => terminal.progress(`${device} port ${port}: ${name}`),
    });
    const working = workingDevices(report.findings);
    const summary = `${conclusion(working, findings)} ${tally(report.selfChecks)}`;
    if (json) terminal.printJson({ working, ...report });
    else terminal.print(...formatReport(report, terminal), '', summary);
    return exitStatus(working, [...findings, ...report.selfChecks]);
  },
};
