import { programPath } from './host';
import { batch, printLines, quote } from './shell';
import { createWiredLinks, type Impairment, LINK_MTU, wireScript } from './wire';

const RXE = {
  driver: 'rxe',
  link: 'roce0',
  ipv4: '192.0.2.1',
  ipv6: ['2001:db8:1::1', 'fe80::1'],
  // Three addresses, and the default GID that comes from the MAC address.
  gids: 4,
};
const SIW = {
  driver: 'siw',
  link: 'iwarp0',
  ipv4: '198.51.100.1',
  ipv6: ['2001:db8:2::1', 'fe80::2'],
  gids: 1,
};

/** Shell commands that create the guest's RDMA devices and wait until they can be used. */
export function networkScript(hasSiw: boolean, impairment?: Impairment): string {
  const devices = hasSiw ? [RXE, SIW] : [RXE];
  const wired = devices.map(({ link, ipv4, ipv6 }) => ({ link, addresses: [ipv4, ipv6[0]] }));
  const createLinks = impairment
    ? createWiredLinks(wired)
    : devices.map(({ link }) => `link add ${link} mtu ${LINK_MTU} type dummy`);
  const linkCommands = devices.flatMap(({ link, ipv4, ipv6 }) => [
    `link set ${link} addrgenmode none`,
    `address add ${ipv4}/24 dev ${link}`,
    ...ipv6.map((address) => `address add ${address}/64 dev ${link} nodad`),
    `link set ${link} up`,
  ]);
  const deviceCommands = devices.map(
    ({ driver, link }) => `link add ${driver}0 type ${driver} netdev ${link}`,
  );
  const hostNames = devices.map(({ driver, ipv4 }) => `${ipv4} ${driver}0.lab`);

  return `
hostname lab
# /etc/hosts may be a link into /run, so it is replaced rather than appended to.
hosts=$(cat /etc/hosts 2> /dev/null) || hosts='127.0.0.1 localhost'
rm -f /etc/hosts
{ echo "$hosts"; ${printLines(['127.0.1.1 lab', ...hostNames])}; } > /etc/hosts

${batch(quote(programPath('ip')), ['link set lo up', ...createLinks, ...linkCommands])}
${impairment ? wireScript(wired, impairment) : ''}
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
