import { listOf, plural } from '../../core/format';
import { interfacesAbove, kindOfInterface, stateInBond } from '../../core/interfaces';
import { assignedAddresses, isLinkLocal } from '../../core/ip';
import type { Port } from '../inventory';
import { asRoot, fail, ok, skip, type Verdict, warn } from './finding';

export const isEthernet = ({ transport }: Port): boolean =>
  transport === 'roce' || transport === 'iwarp';

const interfaceOf = ({ interfaces }: Port): string => interfaces.at(0) ?? 'INTERFACE';

/** A bond's address goes on the bond, never on a member. */
function addAddress(port: Port): string {
  const bond = port.interfaces.find((name) => kindOfInterface(name) === 'bond');
  return asRoot(`ip address add ADDRESS/PREFIX dev ${bond ?? interfaceOf(port)}`);
}

/** A port that is down is only a warning where another is up. */
export function checkPortState(port: Port, anotherIsActive: boolean): Verdict {
  const { state, physicalState, rate, mtu, transport } = port;
  const summary = `${port.port} is ${state}`;
  if (state === 'active') return ok(`${summary}${rate ? `, ${rate} Gb/s` : ''}, MTU ${mtu}`);
  const report = anotherIsActive ? warn : fail;
  const problem = `Port ${summary}${physicalState ? `, and its link is ${physicalState}` : ''}`;
  const cable = 'If it stays down, check the cable and the switch.';
  if (isEthernet(port)) {
    return report(`${problem}.`, [asRoot(`ip link set ${interfaceOf(port)} up`)], cable);
  }
  if (state === 'down') {
    const enable = transport === 'omnipath' ? 'opaportconfig' : 'ibportstate -D 0';
    const which = transport === 'omnipath' ? `-p ${port.port}` : port.port;
    return report(`${problem}.`, [asRoot(`${enable} ${which} enable`)], cable);
  }
  return report(
    `${problem}: no subnet manager has configured it.`,
    [asRoot(`systemctl start ${transport === 'omnipath' ? 'opafm' : 'opensm'}`)],
    'One host or switch of the fabric must run it.',
  );
}

export function checkGids(port: Port): Verdict {
  const { gids, transport } = port;
  if (gids.length === 0) return fail(`Port ${port.port} has no GID.`, [addAddress(port)]);
  const summary = `${plural(gids.length, 'GID')} on port ${port.port}`;
  if (transport !== 'roce') return ok(summary);
  return ok(`${summary}, of type ${listOf([...new Set(gids.map(({ type }) => type))])}`);
}

/** Undefined unless the port lacks addresses because its bond has another member active. */
export function checkStandby(port: Port, sysfs: string): Verdict | undefined {
  const member = port.interfaces.find((name) => stateInBond(name, sysfs) === 'backup');
  if (member === undefined || !port.addresses.every(isLinkLocal)) return undefined;
  const [bond] = interfacesAbove(member, sysfs);
  const message = `${member} stands by in ${bond}, whose addresses it gets when that fails over`;
  // Only on InfiniBand and Omni-Path can a port move bytes without an address.
  return isEthernet(port) ? skip(message) : ok(message);
}

export function checkAddress(port: Port): Verdict {
  const { interfaces, addresses } = port;
  const names = listOf(interfaces);
  const routable = addresses.filter((address) => !isLinkLocal(address));
  if (routable.length > 0) {
    const holders = assignedAddresses().filter(({ address }) => routable.includes(address));
    const holds = (name: string): boolean => holders.some((holder) => holder.name === name);
    return ok(`${listOf(routable)} on ${listOf(interfaces.filter(holds))}`);
  }
  if (addresses.length > 0) {
    return warn(`${names} has only the link-local address ${addresses[0]}.`, [addAddress(port)]);
  }
  if (!isEthernet(port)) {
    return warn(
      `Port ${port.port} has no IPoIB address, so queue pairs can only be joined by hand.`,
      [
        ...(names ? [] : [asRoot('modprobe ib_ipoib')]),
        addAddress(port),
        asRoot(`ip link set ${interfaceOf(port)} up`),
      ],
    );
  }
  if (names) return fail(`The interface ${names} has no IP address.`, [addAddress(port)]);
  return fail(
    `Port ${port.port} has no network interface in this namespace.`,
    ['docker run --network host --device /dev/infiniband IMAGE'],
    'Outside Docker, run the program in the namespace that has the interface.',
  );
}
