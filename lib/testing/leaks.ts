import { AssertionError } from 'node:assert';
import { duration, integer, MAX_UINT32, options, optionsObject } from '../core/arguments';
import { now } from '../core/realm';
import { after } from '../core/waiting';
import { controls } from './controls';

/** How many objects of each kind a process has open on the simulated devices. */
export interface OpenObjects {
  /** Open devices. */
  contexts: number;
  /** Protection domains. */
  protectionDomains: number;
  /** Registered pieces of memory. */
  memoryRegions: number;
  /** Memory windows. */
  memoryWindows: number;
  /** Routes to the receivers of datagrams. */
  addressHandles: number;
  /** Completion queues. */
  completionQueues: number;
  /** Queue pairs. Each connection has one. */
  queuePairs: number;
  /** Shared receive queues. */
  sharedReceiveQueues: number;
  /** The connection manager's identifiers. Each connection and each listener has one. */
  connectionIds: number;
}

export interface LeakOptions {
  /** An earlier result of `openObjects()`. That many objects may stay open. Default: none may. */
  since?: OpenObjects;
  /** Milliseconds to wait for objects that are still closing. Default: 3,000. */
  timeout?: number;
}

/** The simulator's names, which are those of `rdma res`. */
const KINDS: Record<keyof OpenObjects, string> = {
  contexts: 'context',
  protectionDomains: 'pd',
  memoryRegions: 'mr',
  memoryWindows: 'mw',
  addressHandles: 'ah',
  completionQueues: 'cq',
  queuePairs: 'qp',
  sharedReceiveQueues: 'srq',
  connectionIds: 'cm_id',
};
const NAMES = Object.keys(KINDS) as (keyof OpenObjects)[];
const POLL_MS = 5;

/** Counts the objects that this process, with all its threads, has open on the simulated devices. */
export function openObjects(): OpenObjects {
  const counts = controls('openObjects').objects();
  const entries = NAMES.map((name) => [name, counts[KINDS[name]]]);
  return Object.fromEntries(entries) as Record<keyof OpenObjects, number>;
}

function leaksSince(since: OpenObjects | undefined): string[] {
  const open = openObjects();
  return NAMES.flatMap((name) => {
    const surplus = open[name] - (since ? integer(`since.${name}`, since[name], 0, MAX_UINT32) : 0);
    return surplus > 0 ? `${name}: ${surplus}` : [];
  });
}

/**
 * Resolves once this process has closed all its objects on the simulated devices. It rejects if
 * some stay open, or if the simulator has seen a breach of the verbs contract since the last check.
 */
export async function assertNoLeaks(leakOptions?: LeakOptions): Promise<void> {
  const simulator = controls('assertNoLeaks');
  const { since, timeout } = options('options', leakOptions, ['since', 'timeout']);
  if (since !== undefined) optionsObject('since', since);
  const deadline = now() + duration('timeout', timeout, 3000);
  let leaks;
  while ((leaks = leaksSince(since)).length > 0 && now() < deadline) {
    await new Promise<void>((resolve) => after(POLL_MS, resolve));
  }
  const faults = simulator
    .takeViolations()
    .map((text) => `The verbs contract was broken: ${text}.`);
  if (leaks.length > 0) faults.unshift(`RDMA objects are still open (${leaks.join(', ')}).`);
  if (faults.length > 0) throw new AssertionError({ message: faults.join('\n') });
}
