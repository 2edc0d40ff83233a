import { Connection, QueuePair } from '..';
import { integer, wrongType, wrongValue } from '../core/arguments';
import { controls } from './controls';

export interface VanishedPeer extends Disposable {
  /** Lets packets pass again. A connection that has failed meanwhile stays failed. */
  restore(): void;
}

function switchFor(target: Connection | QueuePair | { port: number }): (on: boolean) => void {
  const simulator = controls('vanish');
  if (target instanceof Connection || target instanceof QueuePair) {
    const qp = target instanceof Connection ? target.qp : target;
    // Once a queue pair is closed, another can have its number.
    if (qp.state === 'closed') throw wrongValue('target is closed already.');
    return (on) => void (qp.state !== 'closed' && simulator.silence(qp.number, on));
  }
  if (typeof target !== 'object' || target === null || !('port' in target)) {
    throw wrongType('target', 'a Connection, a QueuePair or { port }', target);
  }
  const port = integer('port', target.port, 1, 65535);
  return (on) => simulator.silencePort(port, on);
}

/**
 * Makes a peer vanish as if its cable were pulled: no packet passes in either direction, and no
 * disconnect arrives. Given `{ port }`, it silences every RDMA connection of this process that has
 * the port at either end, and new connections to the port get no answer.
 */
export function vanish(target: Connection | QueuePair | { port: number }): VanishedPeer {
  const silence = switchFor(target);
  silence(true);
  const restore = (): void => silence(false);
  return { restore, [Symbol.dispose]: restore };
}
