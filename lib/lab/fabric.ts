/** The InfiniBand or Omni-Path device of `ibloop/`, with IPoIB on both of its ports. */
import { programPath } from './host';
import { batch, printLines, quote } from './shell';

export type Fabric = 'infiniband' | 'omnipath';

const DEVICES: Record<Fabric, string> = { infiniband: 'ibloop0', omnipath: 'hfi1_0' };
const SECOND_PKEY = '8002';
const CROSSING_TABLE = 258;

/** Each has an interface on port 1 and one on port 2. */
const PARTITIONS = [
  [
    { link: 'ib0', address: '203.0.113.1' },
    { link: 'ib1', address: '203.0.113.2' },
  ],
  [
    { link: `ib0.${SECOND_PKEY}`, address: '203.0.113.17' },
    { link: `ib1.${SECOND_PKEY}`, address: '203.0.113.18' },
  ],
];
const IPV6_ADDRESSES = ['2001:db8:3::1', 'fe80::3'];

/**
 * The kernel would take each address as local, and join its port to itself. These routes send what
 * this machine addresses to one port out of the other, unless a source address has chosen the port.
 */
function crossingRoutes(): string[] {
  const routes = PARTITIONS.flatMap((ends) =>
    ends.map(
      ({ address }, index) =>
        `route add ${address} dev ${ends[1 - index].link} src ${address} table ${CROSSING_TABLE}`,
    ),
  );
  // The rule for local addresses moves behind, from wherever it stands by now.
  return [
    ...routes,
    'rule add pref 101 lookup local',
    'rule delete lookup local',
    `rule add pref 11 iif lo lookup ${CROSSING_TABLE}`,
  ];
}

/** Shell commands that create the device and wait until it can be used. They follow the network's. */
export function fabricScript(fabric: Fabric): string {
  const [parents] = PARTITIONS;
  const interfaces = PARTITIONS.flat();
  const commands = [
    ...parents.map(
      ({ link }) =>
        `link add link ${link} name ${link}.${SECOND_PKEY} type ipoib pkey 0x${SECOND_PKEY}`,
    ),
    ...interfaces.flatMap(({ link, address }) => [
      `link set ${link} addrgenmode none`,
      `address add ${address}/28 dev ${link}`,
      `link set ${link} up`,
    ]),
    ...IPV6_ADDRESSES.map((address) => `address add ${address}/64 dev ib0 nodad`),
    ...crossingRoutes(),
  ];

  return `
# rdmavt waits for a grace period whenever a queue pair or a region goes.
echo 1 > /sys/kernel/rcu_expedited
insmod /run/lab/ibloop.ko omnipath=${Number(fabric === 'omnipath')}
${printLines([`${parents[0].address} ${DEVICES[fabric]}.lab`])} >> /etc/hosts
${batch(quote(programPath('ip')), commands)}
for link in ${interfaces.map(({ link }) => link).join(' ')}; do
  echo 1 > /proc/sys/net/ipv4/conf/$link/accept_local
  # Otherwise both ports would answer for each address.
  echo 1 > /proc/sys/net/ipv4/conf/$link/arp_ignore
  # IPoIB has a carrier once it has joined its broadcast group.
  until grep -q 1 /sys/class/net/$link/carrier; do usleep 10000; done
done
chmod 666 /dev/infiniband/*
`;
}
