/**
 * Makes a link's traffic to its own address cross a wire that can lose and delay it.
 *
 * Left alone, such traffic never reaches the link: TCP takes `lo`, and rxe hands a packet straight
 * to its receiver when the next hop has its own MAC address. So the link becomes one end of a veth
 * pair, its address is routed out through it, and a router at the far end sends each packet back.
 */
import { programPath } from './host';
import { batch, quote } from './shell';

export interface Impairment {
  /** The percentage of packets dropped. */
  loss: number;
  /** Milliseconds for which each packet is held. */
  delay: number;
}

export interface WiredLink {
  link: string;
  /** Those that a router can forward, so none that is link-local. */
  addresses: string[];
}

export const LINK_MTU = 4200;

const ROUTER = 'lab-wire';
const DETOUR_TABLE = 4791;
// netem's default of 1,000 would drop packets on a link that was asked only to delay them.
const QUEUE_PACKETS = 1_000_000;

export const macAddress = (index: number, end: number): string => `02:00:00:00:0${index}:0${end}`;

/** Routes `addresses` out of `link`, to a neighbour that need not answer for them. */
function routeTo(mac: string, { link, addresses }: WiredLink, table: number | 'main'): string[] {
  return addresses.flatMap((address) => [
    `route add ${address} dev ${link} table ${table}`,
    `neighbour replace ${address} lladdr ${mac} dev ${link} nud permanent`,
  ]);
}

/** Commands for `ip` that create the links. */
export function createWiredLinks(links: WiredLink[]): string[] {
  // Without the limit on segments, TCP would lose 64 KiB at a time.
  const pairs = links.map(
    ({ link }, index) =>
      `link add ${link} address ${macAddress(index, 1)} mtu ${LINK_MTU} gso_max_segs 1 type veth ` +
      `peer name ${link} address ${macAddress(index, 2)} mtu ${LINK_MTU} netns ${ROUTER}`,
  );
  return [`netns add ${ROUTER}`, ...pairs];
}

/** Shell commands for once the links are up and have their addresses. */
export function wireScript(links: WiredLink[]): string {
  const router = links.flatMap((wired, index) => [
    `link set ${wired.link} addrgenmode none`,
    `link set ${wired.link} up`,
    ...routeTo(macAddress(index, 1), wired, 'main'),
  ]);
  const routerSettings = `cd /proc/sys/net
echo 1 > ipv4/ip_forward
echo 1 > ipv6/conf/all/forwarding
for setting in ipv4/conf/*/send_redirects; do echo 0 > $setting; done`;
  // What this machine sends takes the detour. What comes back finds the local table, now behind it.
  const rules = [
    'rule add pref 100 lookup local',
    'rule delete pref 0',
    `rule add pref 10 iif lo lookup ${DETOUR_TABLE}`,
  ];
  const detours = links.flatMap((wired, index) =>
    routeTo(macAddress(index, 2), wired, DETOUR_TABLE),
  );
  const ip = quote(programPath('ip'));

  return `
${ip} netns exec ${ROUTER} /run/lab/busybox sh -ec ${quote(routerSettings)}
${batch(`${ip} -n ${ROUTER}`, router)}
${links.map(({ link }) => `echo 1 > /proc/sys/net/ipv4/conf/${link}/accept_local`).join('\n')}
${batch(ip, [...detours, ...rules])}
${batch(`${ip} -6`, rules)}`;
}

/** A shell command that loses and delays what these links send. */
export function impairmentScript(links: string[], { loss, delay }: Impairment): string {
  const netem = `netem limit ${QUEUE_PACKETS} loss ${loss.toFixed(6)}% delay ${Math.round(delay * 1000)}us`;
  const commands = links.map((link) => `qdisc add dev ${link} root ${netem}`);
  return batch(quote(programPath('tc')), commands);
}
