import { CARDS } from './guest';
import { programPath } from './host';
import { batch, printLines, quote } from './shell';
import { createWiredLinks, type Impairment, impairmentScript, LINK_MTU, wireScript } from './wire';

export interface Network {
  hasSiw: boolean;
  impairment?: Impairment;
  /** Which of two hosts this is. */
  host?: number;
}

interface Device {
  driver: string;
  link: string;
  ipv4: string;
  ipv6: string[];
  gids: number;
}

/** A host's number is the last byte of its addresses. */
function devicesOf(host: number | undefined): Device[] {
  const last = host ?? 1;
  return [
    {
      driver: 'rxe',
      link: 'roce0',
      ipv4: `192.0.2.${last}`,
      ipv6: [`2001:db8:1::${last}`, `fe80::${last}`],
      // Three addresses, and the default GID that comes from the MAC address.
      gids: 4,
    },
    {
      driver: 'siw',
      link: 'iwarp0',
      ipv4: `198.51.100.${last}`,
      ipv6: [`2001:db8:2::${last}`, host === undefined ? 'fe80::2' : `fe80::2:${host}`],
      gids: 1,
    },
  ];
}

/** Commands for `ip` that create the links, and shell commands for once they are up. */
function linksOf(devices: Device[], { impairment, host }: Network): [string[], string] {
  const links = devices.map(({ link }) => link);
  const impair = impairment ? impairmentScript(links, impairment) : '';
  if (host !== undefined) {
    // Without the limit on segments, TCP would lose 64 KiB at a time.
    const settings = `mtu ${LINK_MTU}${impairment ? ' gso_max_segs 1' : ''}`;
    return [
      links.map((link, index) => `link set ${CARDS[index]} name ${link} ${settings}`),
      impair,
    ];
  }
  if (!impairment) return [links.map((link) => `link add ${link} mtu ${LINK_MTU} type dummy`), ''];
  const wired = devices.map(({ link, ipv4, ipv6 }) => ({ link, addresses: [ipv4, ipv6[0]] }));
  return [createWiredLinks(wired), `${wireScript(wired)}\n${impair}`];
}

function namesOfBothHosts(): string[] {
  return [1, 2].flatMap((host) =>
    devicesOf(host).map(({ driver, ipv4 }) => `${ipv4} ${driver}0.host${host}.lab`),
  );
}

/** Shell commands that create the guest's RDMA devices and wait until they can be used. */
export function networkScript(network: Network): string {
  const { hasSiw, host } = network;
  const devices = devicesOf(host).filter(({ driver }) => hasSiw || driver !== 'siw');
  const [createLinks, onceUp] = linksOf(devices, network);
  const linkCommands = devices.flatMap(({ link, ipv4, ipv6 }) => [
    `link set ${link} addrgenmode none`,
    `address add ${ipv4}/24 dev ${link}`,
    ...ipv6.map((address) => `address add ${address}/64 dev ${link} nodad`),
    `link set ${link} up`,
  ]);
  const deviceCommands = devices.map(
    ({ driver, link }) => `link add ${driver}0 type ${driver} netdev ${link}`,
  );
  const name = host === undefined ? 'lab' : `host${host}`;
  const hostNames = [
    `127.0.1.1 ${name}`,
    ...devices.map(({ driver, ipv4 }) => `${ipv4} ${driver}0.lab`),
    ...(host === undefined ? [] : namesOfBothHosts()),
  ];

  return `
hostname ${name}
# /etc/hosts may be a link into /run, so it is replaced rather than appended to.
hosts=$(cat /etc/hosts 2> /dev/null) || hosts='127.0.0.1 localhost'
rm -f /etc/hosts
{ echo "$hosts"; ${printLines(hostNames)}; } > /etc/hosts

${batch(quote(programPath('ip')), ['link set lo up', ...createLinks, ...linkCommands])}
${onceUp}
${batch(quote(programPath('rdma')), deviceCommands)}

await_device() {
  local port=/sys/class/infiniband/$1/ports/1
  until grep -q ACTIVE $port/state &&
    [ "$(cat $port/gids/? 2> /dev/null | grep -c '[1-9a-f]')" -ge $2 ]; do usleep 10000; done
}
${devices.map(({ driver, gids }) => `await_device ${driver}0 ${gids}`).join('\n')}
chmod 666 /dev/infiniband/*
`;
}
