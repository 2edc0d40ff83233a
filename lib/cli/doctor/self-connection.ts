/** Connects a port to itself. */
import { randomBytes } from 'node:crypto';
import {
  connect,
  type Connection,
  type ConnectionRequest,
  type HandshakeOptions,
  listen,
  type QueuePair,
  type QueuePairOptions,
} from '../..';
import { isOpen } from '../peer';

export const TOKEN_BYTES = 16;

export interface Ends<T> {
  near: T;
  far: T;
}

export interface SelfConnection extends Ends<QueuePairOptions> {
  /** Its private data follows the token. */
  connecting?: HandshakeOptions;
  accepting?: HandshakeOptions;
}

/** A listener's port is open to the network for a moment, so only the token's holder gets in. */
export function newToken(): { token: Buffer; admit: (request: ConnectionRequest) => boolean } {
  const token = randomBytes(TOKEN_BYTES);
  return { token, admit: ({ privateData }) => token.equals(privateData.subarray(0, TOKEN_BYTES)) };
}

/** Nothing is left if it fails. */
export async function connectToSelf(
  device: string,
  host: string,
  options: SelfConnection,
): Promise<Ends<Connection>> {
  const { token, admit } = newToken();
  await using listener = await listen({ host, port: 0, queuePair: options.far, admit });
  let firstFailure: Error | undefined;
  const giveUp = (error: Error): void => listener.destroy((firstFailure ??= error));
  listener.on('requestError', giveUp);
  const accepting = listener.getRequest().then(async (conn) => {
    await conn.accept(options.accepting);
    return conn;
  });
  const connecting = connect({
    ...options.connecting,
    host,
    port: listener.address().port,
    sourceAddress: host,
    privateData: Buffer.concat([token, options.connecting?.privateData ?? Buffer.alloc(0)]),
    queuePair: options.near,
  });
  connecting.catch(giveUp);
  const ends = await Promise.allSettled([connecting, accepting]);
  try {
    const [near, far] = await Promise.all([connecting, accepting]);
    if (near.device !== device) throw new Error(`${host} leads to ${near.device} instead.`);
    return { near, far };
  } catch (error) {
    await Promise.all(ends.map(async (end) => end.status === 'fulfilled' && end.value.close()));
    throw firstFailure ?? error;
  }
}

export async function joinByHand({ near, far }: Ends<QueuePair>): Promise<void> {
  await Promise.all([near.connect(far.endpoint), far.connect(near.endpoint)]);
}

/** Work that was cut off fails with a mere consequence. The queue pair that ended has the cause. */
export async function causeAmong(queuePairs: QueuePair[], error: unknown): Promise<unknown> {
  const failures = await Promise.all(queuePairs.filter((qp) => !isOpen(qp)).map((qp) => qp.closed));
  return failures.find((failure) => failure !== undefined) ?? error;
}
