/** The report of `doctor --thorough`, which is made to be shown to strangers. */
import { assignedAddresses } from '../../../core/ip';
import { takeInventory } from '../../inventory';
import type { Finding } from '../finding';
import { type DeviceFacts, factsOf, versions } from './facts';
import { redactor } from './redaction';
import { type Result, runSelfChecks, type Supervision } from './supervisor';
import type { Target } from './trial';

export interface Report {
  findings: Finding[];
  versions: Record<string, string>;
  devices: DeviceFacts[];
  selfChecks: Result[];
}

function ownAddresses(): string[] {
  const gids = takeInventory().flatMap(({ ports }) => ports.flatMap((port) => port.gids));
  return [
    ...assignedAddresses().map(({ address }) => address),
    ...gids.map(({ gid }) => gid.replace(/^::ffff:/, '')),
  ];
}

export async function compileReport(
  findings: Finding[],
  targets: Target[],
  supervision: Supervision,
): Promise<Report> {
  // Both come first, since a device can die under its checks.
  const redact = redactor(ownAddresses());
  const names = new Set(findings.flatMap(({ device }) => device ?? []));
  const facts = await Promise.all([...names].map(factsOf));
  const report: Report = {
    // Commands and notes can name the user's cgroups and folders.
    findings: findings.map((finding) => ({ ...finding, fix: undefined, note: undefined })),
    versions: versions(),
    devices: facts,
    selfChecks: await runSelfChecks(targets, supervision),
  };
  return JSON.parse(JSON.stringify(report), (_, value: unknown) =>
    typeof value === 'string' ? redact(value) : value,
  ) as Report;
}
