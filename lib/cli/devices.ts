import type { Transport } from '..';
import { RdmaError } from '../core/errors';
import { diagnoseDevice } from '../drivers/no-device';
import type { Command } from './command';
import { Exit } from './exit';
import { type Device, type Port, takeInventory } from './inventory';
import { JSON_OUTPUT } from './options';
import { chosenDevice, DEVICE_OPTION, kernelDevices } from './places';
import { formatTable } from './table';
import type { Terminal } from './terminal';

const TRANSPORTS: Record<Transport, string> = {
  roce: 'RoCE',
  iwarp: 'iWARP',
  infiniband: 'InfiniBand',
  omnipath: 'Omni-Path',
  unsupported: 'unsupported',
};
const PORT_COLUMNS = [
  'DEVICE',
  'PORT',
  'TRANSPORT',
  'STATE',
  'RATE',
  'MTU',
  'INTERFACE',
  'ADDRESSES',
];
const GID_COLUMNS = ['DEVICE', 'PORT', 'INDEX', 'TYPE', 'INTERFACE', 'GID'];

const options = { device: { ...DEVICE_OPTION, short: 'd' }, json: JSON_OUTPUT };

function portRow(name: string, port: Port, terminal: Terminal): string[] {
  return [
    name,
    String(port.port),
    TRANSPORTS[port.transport],
    terminal.paint(port.state === 'active' ? 'green' : 'red', port.state),
    port.rate === null ? '-' : `${port.rate} Gb/s`,
    String(port.mtu),
    port.interfaces.join('\n') || '-',
    port.addresses.join('\n') || '-',
  ];
}

function gidRows(name: string, { port, gids, transport }: Port): string[][] {
  return gids.map((entry) => [
    name,
    String(port),
    String(entry.index),
    // An iWARP GID only holds the MAC address, whatever type the kernel gives it.
    transport === 'iwarp' ? '-' : entry.type,
    entry.interface ?? '-',
    entry.gid,
  ]);
}

function printTables(found: Device[], terminal: Terminal): void {
  const table = (columns: string[], rows: string[][]): string[] =>
    formatTable([columns.map((column) => terminal.paint('bold', column)), ...rows]);
  const ports = found.flatMap(({ name, ports }) => ports.map((port) => ({ name, port })));
  const portRows = ports.map(({ name, port }) => portRow(name, port, terminal));
  const gids = ports.flatMap(({ name, port }) => gidRows(name, port));
  terminal.print(...table(PORT_COLUMNS, portRows));
  if (gids.length > 0) terminal.print('', ...table(GID_COLUMNS, gids));
}

function whyUnusable(name: string | undefined): RdmaError {
  const hint = 'Run node-rdma doctor.';
  const message = `Cannot open ${name ?? 'any RDMA device'}.`;
  return diagnoseDevice(name) ?? new RdmaError('ERR_RDMA_NO_DEVICE', message, { hint });
}

export const devices: Command<typeof options> = {
  name: 'devices',
  summary: 'List devices, ports, addresses and GIDs',
  description: 'List the RDMA devices, with the state, addresses and GIDs of each port.',
  usage: ['[DEVICE] [options]'],
  operands: '[DEVICE]',
  options,
  examples: ['', 'mlx5_0 --json', 'eth0'],
  exitStatuses: '0 listed, 1 some devices cannot be opened, 2 wrong usage, 3 no usable device',

  run({ values, operands }, { terminal }) {
    const chosen = chosenDevice(operands, values.device);
    const isWanted = (name: string): boolean => name === (chosen ?? name);
    const found = takeInventory().filter(({ name, ports }) => isWanted(name) && ports.length > 0);
    if (found.length === 0) throw whyUnusable(chosen);
    if (values.json) terminal.printJson({ devices: found });
    else printTables(found, terminal);

    const leftOut = kernelDevices().filter(
      (name) => isWanted(name) && !found.some((device) => device.name === name),
    );
    for (const name of leftOut) {
      terminal.complain(`node-rdma devices: ${name} is left out. ${whyUnusable(name).message}`);
    }
    return leftOut.length > 0 ? Exit.failure : Exit.success;
  },
};
