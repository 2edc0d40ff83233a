/** What a maintainer needs to know of a machine that they cannot log in to. */
import { release } from 'node:os';
import { type Capabilities, openDevice, type Transport } from '../../..';
import { readText } from '../../../core/sysfs';
import { driverOf } from '../../../drivers/driver';
import { quirksOfDevice } from '../../../drivers/quirks';
import { rdmaCoreRelease } from '../../../drivers/rdma-core';
import { packageVersion } from '../../version';

export interface DeviceFacts {
  name: string;
  driver: string | null;
  /** Only drivers from outside the kernel's tree, and a few within it, have one. */
  driverVersion: string | null;
  quirks: string[];
  /** Null if it cannot be opened, which the findings explain. */
  opened: {
    transport: Transport;
    firmware: string;
    capabilities: Capabilities;
    limits: Record<string, number>;
  } | null;
}

export function versions(): Record<string, string> {
  const system = /^PRETTY_NAME="?([^"\n]*)/m.exec(readText('/etc/os-release') ?? '')?.[1];
  return {
    'node-rdma': packageVersion(),
    node: `${process.versions.node} on ${process.arch}`,
    system: system ?? process.platform,
    kernel: release(),
    'rdma-core': rdmaCoreRelease()?.join('.') ?? 'unknown',
  };
}

async function query(name: string): Promise<DeviceFacts['opened']> {
  await using context = openDevice(name);
  const { transport, firmware, ...rest } = context.query();
  const numbers = Object.entries(rest).filter(([, value]) => typeof value === 'number');
  const limits = Object.fromEntries(numbers) as Record<string, number>;
  return { transport, firmware, capabilities: context.capabilities, limits };
}

export async function factsOf(name: string): Promise<DeviceFacts> {
  const driver = driverOf(name);
  return {
    name,
    driver: driver ?? null,
    driverVersion: (driver && readText(`/sys/module/${driver}/version`)) ?? null,
    quirks: Object.entries(quirksOfDevice(name)).flatMap(([quirk, applies]) =>
      applies ? quirk : [],
    ),
    opened: await query(name).catch(() => null),
  };
}
