/**
 * Ping and Pong frames. Their round trips confirm messages, and show how long the peer's frames
 * have waited.
 */
import { now } from '../core/realm';
import type { Incoming } from './decoder';
import { encodeFields } from './fields';
import type { FrameWriter } from './frame-writer';
import { Frame, protocolError } from './wire';

/**
 * A call that seems to have waited longer than this is checked with a Ping. Its Cancel may be on
 * the way, or the clocks may have drifted.
 */
const LATE_MS = 20;

export class Pings {
  /** How many checks of late calls the peer has answered. */
  checks = 0;

  readonly #writer: FrameWriter;
  readonly #unanswered: { id: number; sentAt: number; onPong: () => void }[] = [];
  #nextId = 0;
  #isChecking = false;
  /**
   * The id of the peer's latest Ping, until that Ping is answered. One Pong also answers all
   * earlier Pings.
   */
  #owed: number | undefined;
  /** This side's clock minus the peer's clock, plus the delay of the quickest frame so far. */
  #offset = Infinity;

  constructor(writer: FrameWriter) {
    this.#writer = writer;
  }

  /**
   * Sends a Ping. `onPong` is called when the peer has every frame that was written before the
   * Ping.
   */
  send(onPong: () => void): void {
    const id = this.#nextId++ >>> 0;
    this.#unanswered.push({ id, sentAt: now(), onPong });
    this.#writer.write(Frame.Ping, id);
  }

  /** Sets the offset between the clocks, from the peer's first frame that has a clock. */
  setClock(clock: number): void {
    this.#offset = now() - clock;
  }

  /**
   * Notes a call that the peer wrote at `clock`, and that has just been read. Returns the value
   * that `checks` must reach before the call starts. By then any Cancel has arrived, and the offset
   * is up to date.
   */
  noteClock(clock: number): number {
    const offset = now() - clock;
    if (offset < this.#offset) this.#offset = offset;
    if (offset - this.#offset < LATE_MS) return 0;
    if (!this.#isChecking) this.send(this.#onChecked);
    this.#isChecking = true;
    return this.checks + 1;
  }

  readonly #onChecked = (): void => {
    this.#isChecking = false;
    this.checks++;
  };

  /** Converts a time on the peer's clock to this side's clock. The result can be a little late. */
  localTime(clock: number): number {
    return clock + this.#offset;
  }

  onPing(id: number): void {
    this.#owed = id;
  }

  onPong(frame: Incoming): void {
    const count = this.#unanswered.findIndex(({ id }) => id === frame.id) + 1;
    if (count === 0) throw protocolError('it answered a Ping that was never sent');
    const answered = this.#unanswered.splice(0, count);
    const { clock } = frame.fields;
    // The peer read its clock after the Ping had left, which gives a lower bound for the offset.
    if (clock !== undefined)
      this.#offset = Math.max(this.#offset, answered[count - 1].sentAt - clock);
    for (const { onPong } of answered) onPong();
  }

  answer(): void {
    if (this.#owed === undefined) return;
    this.#writer.write(Frame.Pong, this.#owed, 0, encodeFields({ clock: now() }));
    this.#owed = undefined;
  }
}
