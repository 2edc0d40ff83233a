import { clearInterval, setInterval } from '../core/realm';

/** A limit can be raised at any time, and nothing announces that. */
const RECHECK_MS = 250;

/** One listener's part in a port that threads, or the workers of a cluster, share. */
export class PortShare {
  /** Whether the listener's owner could serve one more client. */
  hasRoom: () => boolean = () => true;
  /** Whether a client waits while every listener is full. If not, one of them must refuse it. */
  makesClientsWait = false;
  hasLeft = false;

  readonly #onRoom: () => void;
  readonly #onLeave: () => void;
  #timer: NodeJS.Timeout | undefined;

  constructor(onRoom: () => void, onLeave: () => void) {
    this.#onRoom = onRoom;
    this.#onLeave = onLeave;
  }

  /** If this returns true, `onRoom` is called once there is room. */
  isFull(): boolean {
    if (this.hasRoom()) return false;
    this.#timer ??= setInterval(() => this.recheck(), RECHECK_MS).unref();
    return true;
  }

  recheck(): void {
    if (this.#timer === undefined || !this.hasRoom()) return;
    this.#stopRechecking();
    this.#onRoom();
  }

  /** Further requests go to the other listeners. Those that were taken can still be accepted. */
  leave(): void {
    if (this.hasLeft) return;
    this.hasLeft = true;
    this.#stopRechecking();
    this.#onLeave();
  }

  #stopRechecking(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
