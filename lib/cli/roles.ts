/** The command line that `ping` and `bench` share: a client and its target, or a server. */
import { readAddress, readPort } from './address';
import { UsageError } from './exit';
import { type Arguments, JSON_OUTPUT, type Options } from './options';
import { DEVICE_OPTION, isLocalName, localAddressOf } from './places';
import { duration } from './values';

export const ROLE_OPTIONS = {
  source: {
    role: 'client',
    value: DEVICE_OPTION.value,
    help: 'Connect from this address, interface or device',
  },
  timeout: {
    role: 'client',
    short: 'W',
    value: { name: 'TIME', read: duration(10) },
    default: '10s',
    help: 'Give up on a server that is silent this long',
  },
  listen: {
    role: 'server',
    short: 'l',
    help: 'Be the server, on every device unless HOST is given',
  },
  once: { role: 'server', help: 'Serve one client, then exit' },
  device: { ...DEVICE_OPTION, help: 'Use this device, interface or address of this machine' },
  port: { short: 'p', value: { name: 'PORT', read: readPort }, help: 'The same as HOST:PORT' },
  json: JSON_OUTPUT,
} satisfies Options;

export type RoleAndAddress =
  | { role: 'server'; host: string | undefined; port: number }
  | { role: 'client'; host: string; port: number; source: string | undefined };

export function roleAndAddressOf(
  { values, given, operands }: Arguments<typeof ROLE_OPTIONS>,
  table: Options,
  defaultPort: number,
): RoleAndAddress {
  const role = values.listen ? 'server' : 'client';
  const operand = operands.at(0);
  const misplaced = [...given].find((name) => (table[name].role ?? role) !== role);
  if (misplaced !== undefined) {
    const remedy = role === 'server' ? 'the client, not with --listen' : 'the server: add --listen';
    throw new UsageError(`--${misplaced} is for ${remedy}.`);
  }

  const { host: typedHost, port: typedPort } = readAddress(operand ?? '');
  if (typedPort !== undefined && (values.port ?? typedPort) !== typedPort) {
    throw new UsageError(`'${operand}' and --port ${values.port} name different ports.`);
  }
  const port = typedPort ?? values.port ?? defaultPort;
  const host =
    typedHost !== undefined && isLocalName(typedHost) ? localAddressOf(typedHost) : typedHost;
  const [local, rival] = [values.device, role === 'server' ? host : values.source].filter(
    (text) => text !== undefined,
  );
  if (rival !== undefined)
    throw new UsageError(
      `Give either --device or ${role === 'server' ? 'HOST' : '--source'}, not both.`,
    );
  if (role === 'server') return { role, host: host ?? (local && localAddressOf(local)), port };
  if (host === undefined) throw new UsageError("Name the server's host, or be it with --listen.");
  if (port === 0) throw new UsageError('Port 0 is for a server, which then picks a free one.');
  return { role, host, port, source: local && localAddressOf(local, host) };
}
