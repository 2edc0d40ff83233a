import type { Connection, RemoteRegion } from '../..';
import { plural } from '../../core/format';
import { PeerLeft, rootCause } from '../peer';
import type { Accept, Service } from '../serve';
import { CONTROL_BYTES, decodeOffer, MAX_PING_BYTES, QUEUE_PAIR } from './protocol';

const MAX_CLIENTS = 64;
const GO_AHEAD = Buffer.alloc(CONTROL_BYTES);

async function answerPings(conn: Connection, accept: Accept): Promise<number> {
  const memory = conn.pd.allocate(MAX_PING_BYTES);
  await accept();
  let pings = 0;
  /** Of the text that has been read and is yet to be written back. */
  let length = 0;
  const answer = async (offer: RemoteRegion): Promise<void> => {
    if (length === 0) {
      const text = memory.slice(0, offer.length);
      await conn.read(text, offer);
      length = text.buffer.indexOf(0) + 1 || text.length;
    } else if (offer.length < length) {
      throw new Error(`The peer offered ${offer.length} bytes to take back a ping of ${length}.`);
    } else {
      await conn.write(memory.slice(0, length), offer);
      length = 0;
      pings++;
    }
    await conn.send(GO_AHEAD);
  };
  try {
    for await (const { data } of conn.messages()) await answer(decodeOffer(data));
  } catch (error) {
    // A client may leave on its last answer, before its device has acknowledged it.
    if (length > 0 || !((await rootCause(conn, error)) instanceof PeerLeft)) throw error;
  }
  return pings;
}

export function pingService(): Service {
  let clients = 0;
  return {
    queuePair: QUEUE_PAIR,
    async serve(conn, accept) {
      if (clients === MAX_CLIENTS) throw new Error(`${MAX_CLIENTS} clients are connected already.`);
      clients++;
      try {
        return plural(await answerPings(conn, accept), 'ping');
      } finally {
        clients--;
      }
    },
  };
}
