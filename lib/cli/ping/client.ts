import type { Connection, MemoryRegion } from '../..';
import { PeerLeft } from '../peer';
import { checkControlMessage, encodeOffer } from './protocol';

/** rping's own: the characters from A to z. */
const FILLER = Buffer.from(Array.from({ length: 58 }, (_, index) => 65 + index));

export class Pinger {
  readonly #conn: Connection;
  readonly #source: MemoryRegion;
  readonly #sink: MemoryRegion;
  readonly #offers: Buffer[];

  constructor(conn: Connection, size: number) {
    this.#conn = conn;
    this.#source = conn.pd.allocate(size, { remoteRead: true });
    this.#sink = conn.pd.allocate(size, { remoteWrite: true });
    this.#offers = [this.#source, this.#sink].map(encodeOffer);
  }

  /** Makes one round, checks the text that came back, and gives the milliseconds it took. */
  async ping(sequence: number): Promise<number> {
    const [text, echo] = [this.#source.buffer, this.#sink.buffer];
    text.fill(FILLER).write(`rdma-ping-${sequence}: `);
    text[text.length - 1] = 0;
    echo.fill(0xff);

    const answers = this.#conn.messages();
    const start = performance.now();
    for (const offer of this.#offers) {
      const [answer] = await Promise.all([answers.next(), this.#conn.send(offer)]);
      if (answer.done) throw new PeerLeft();
      checkControlMessage(answer.value.data);
    }
    const elapsed = performance.now() - start;
    if (!echo.equals(text)) throw new Error(`Ping ${sequence} came back changed.`);
    return elapsed;
  }
}
