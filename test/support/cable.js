/** For `*.lab` files: a path to each device on which packets can be counted and lost. */
const { existsSync, readFileSync, writeFileSync } = require('node:fs');
const { eventually, fabric, rdma, shell, takeBaseline } = require('.');

// rxe short-circuits traffic to itself, so two more devices are joined by a veth pair, with routing
// that makes packets really cross it. They stay, since librdmacm would hold up their removal.
const VETH_PAIR = `
ip link add va type veth peer name vb
ip addr add 203.0.113.1/24 dev va; ip addr add 203.0.113.2/24 dev vb
for d in va vb; do echo 1 > /proc/sys/net/ipv4/conf/$d/accept_local; ip link set $d up; done
ip rule add pref 100 lookup local; ip rule del pref 0
ip route add 203.0.113.2 dev va table 7; ip route add 203.0.113.1 dev vb table 7
ip rule add pref 10 iif lo lookup 7
rdma link add rxe1 type rxe netdev va; rdma link add rxe2 type rxe netdev vb`;

/** Makes rxe1 and rxe2 for the calling file. */
function useCable() {
  beforeAll(async () => {
    if (fabric) return;
    if (!existsSync('/sys/class/net/va')) shell(VETH_PAIR);
    await eventually(() => JSON.stringify(rdma.listDevices()).includes('::ffff:203.0.113.2'));
    takeBaseline();
  });
}

const counter = (path) => () => Number(readFileSync(`/sys/class/${path}`, 'utf8'));

function ethernetCable(host, link) {
  /** Gives the number of packets that were dropped. */
  async function withLoss(percent, run) {
    shell(`tc qdisc add dev ${link} root netem loss ${percent}%`);
    try {
      await run();
      return Number(/dropped (\d+)/.exec(shell(`tc -s qdisc show dev ${link}`))[1]);
    } finally {
      shell(`tc qdisc del dev ${link} root`);
    }
  }
  const packetsSent = counter(`net/${link}/statistics/tx_packets`);
  return { host, packetsSent, withLoss, inSilence: (run) => withLoss(100, run) };
}

/** Sets a parameter of the fabric's module while `run` runs. */
async function withFault(name, value, run) {
  const set = (to) => writeFileSync(`/sys/module/ibloop/parameters/${name}`, String(to));
  set(value);
  try {
    await run();
  } finally {
    set(0);
  }
}

/**
 * A connection to `host` crosses it, and with the options in `patient` keeps retrying for longer
 * than keep-alive waits. The fabric has no packets, and so no `withLoss`.
 */
function cableTo({ device, host, iwarp, partitions }) {
  if (!fabric) return iwarp ? ethernetCable(host, 'lo') : ethernetCable('203.0.113.2', 'va');
  const packetsSent = counter(`infiniband/${device}/ports/2/counters/port_xmit_packets`);
  // Without a source of its own, it would have the peer's address, and keep-alive would ask itself.
  const patient = { ackTimeout: 22, sourceAddress: partitions[0][1] };
  return { host, packetsSent, patient, inSilence: (run) => withFault('silent', 1, run) };
}

module.exports = { cableTo, useCable, withFault };
