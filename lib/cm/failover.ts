/**
 * When a bond fails over, its address can move to another port, but a listener on that address does
 * not move by itself.
 */
import { RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import type { AddressInfo } from '../core/ip';
import { now } from '../core/realm';
import { sleep } from '../core/waiting';
import type { BoundPort, BoundSource } from './cm-id';
import { EventChannel } from './event-channel';

/** The kernel reports the failover before it has moved the GIDs, and does not say when it has. */
const WATCH_MS = 5000;
const PAUSE_MS = 100;

const describe = ({ device, port }: BoundPort): string => `port ${port} of ${device}`;

/** Returns the port that has the address, or undefined while no device has it. */
async function portWith(address: string): Promise<BoundPort | undefined> {
  let probe;
  try {
    probe = EventChannel.newId();
    await probe.listen({ address, port: 0 });
    return probe.boundPort;
  } catch {
    return undefined;
  } finally {
    await probe?.close();
  }
}

function isAt(source: BoundSource, wanted: BoundPort): boolean {
  const { device, port } = source.boundPort;
  return device === wanted.device && port === wanted.port;
}

function movedError(local: AddressInfo, to: BoundPort, why: string, cause?: unknown): RdmaError {
  const address = formatHostPort(local.address, local.port);
  const message = `A bond has failed over, and ${address} is now on ${describe(to)}, ${why}.`;
  return new RdmaError('ERR_RDMA_ADDRESS', message, { cause, hint: 'Open it again.' });
}

/** Makes `source` listen again on its new port. Returns the failure, if there is one. */
async function move(
  source: BoundSource,
  local: AddressInfo,
  to: BoundPort,
): Promise<Error | undefined> {
  try {
    await source.stopListening();
    await source.listen(local);
    if (isAt(source, to)) return undefined;
    // A shared port stays where it is until all of its threads have left it.
    await source.stopListening();
    return movedError(local, to, 'but another thread holds the listener on its former port');
  } catch (thrown) {
    const cause = source.explain(thrown, 'listen');
    return movedError(local, to, 'where listening failed', cause);
  }
}

/**
 * Makes `source` listen again wherever its address goes, or else fail. A source with a queue pair
 * cannot move, so it fails. While no device has the address, nothing changes.
 */
export function followAddress(source: BoundSource, hasQueuePair: boolean): void {
  let watchUntil = 0;
  let watching: Promise<unknown> | undefined;

  const watch = async (): Promise<void> => {
    const local = source.localAddress;
    let failure: Error | undefined;
    while (source.isOpen && now() < watchUntil) {
      const to = await portWith(local.address);
      if (to !== undefined && source.isOpen && !isAt(source, to)) {
        if (hasQueuePair) throw movedError(local, to, 'where its queue pair cannot follow');
        failure = await move(source, local, to);
      }
      await sleep(PAUSE_MS);
    }
    if (failure !== undefined) throw failure;
  };

  source.onAddressChange = () => {
    watchUntil = now() + WATCH_MS;
    watching ??= watch()
      .catch((error: Error) => source.isOpen && source.destroy(error))
      .finally(() => (watching = undefined));
  };
}
