/**
 * Detects a peer that has gone silent. No transport reports that on an idle connection, and some do
 * not on a busy one.
 */
import { errno, hasCode, ignore, RdmaError } from '../core/errors';
import { native } from '../core/native';
import { clearInterval, now, setImmediate, setInterval } from '../core/realm';
import { unansweredAttempts } from '../drivers/tcp-stalls';
import type { LinkedQueuePair } from '../verbs';
import type { CmId, IdDescription } from './cm-id';
import { EventChannel } from './event-channel';
import { resolveRoute } from './route';

const MISSED_INTERVALS = 3;
const MIN_PATIENCE_MS = 3000;
const MIN_LOOKUP_INTERVAL_MS = 400;

/**
 * Tests an idle connection with a probe, which the peer's device answers. A probe would queue
 * behind stalled sends, and those sends may merely be long, or be waiting for a receive. So while
 * sends are stalled, the peer's connection manager is asked instead. Any answer shows that the
 * peer's host is up.
 *
 * An iWARP NIC may complete a probe that was never answered, and then only the NIC's own TCP
 * notices the silence. A read of no length would force an answer, but can end the connection if the
 * peer is siw.
 */
export class KeepAlive {
  readonly #qp: LinkedQueuePair;
  readonly #ends: IdDescription;
  readonly #lookups = new Set<CmId>();
  #interval = 0;
  #timer: NodeJS.Timeout | undefined;
  #probing = false;
  /** When the oldest unanswered probe or lookup was sent. */
  #askedAt: number | undefined;
  #lastLookupAt = -Infinity;
  #completions = 0;
  #tcpStall = { attempts: 0, since: 0 };

  constructor(qp: LinkedQueuePair, ends: IdDescription) {
    this.#qp = qp;
    this.#ends = ends;
  }

  /** Sets the milliseconds between probes. An interval of 0 stops the probes. */
  setInterval(interval: number): void {
    if (interval === this.#interval) return;
    this.#interval = interval;
    clearInterval(this.#timer);
    this.#onAnswer();
    if (interval > 0) this.#timer = setInterval(() => this.#check(), interval).unref();
  }

  /** Once the probes have been stopped, waits until the kernel has released every lookup. */
  closed(): Promise<unknown> {
    return Promise.all([...this.#lookups].map((id) => id.closed));
  }

  get #patience(): number {
    return Math.max(MISSED_INTERVALS * this.#interval, MIN_PATIENCE_MS);
  }

  #check(): void {
    const qp = this.#qp;
    if (qp.device.quirks.completesWritesUnacknowledged) this.#askTcp().catch(ignore);
    // An event loop that is behind may have answers that it has not yet read.
    if (this.#probing || qp.stats().outstandingSends > 0) qp.poll();
    if (this.#interval === 0) return; // A handler has closed the connection.
    const { sendCompletions, receiveCompletions, outstandingSends } = qp.stats();
    const progressed = sendCompletions + receiveCompletions !== this.#completions;
    this.#completions = sendCompletions + receiveCompletions;
    if (this.#probing) this.#askedAt ??= now();
    else if (outstandingSends === 0) this.#probe();
    else if (progressed) this.#onAnswer();
    // iWARP never waits for a receive, and its TCP gives up by itself.
    else if (qp.device.transport !== 'iwarp') void this.#lookUpHost();

    if (this.#askedAt === undefined || now() - this.#askedAt < this.#patience) return;
    // The answer to a lookup may have come while the event loop was busy.
    setImmediate(() => this.#giveUpIfSilent(this.#askedAt));
  }

  #probe(): void {
    this.#onAnswer();
    this.#probing = true;
    this.#askedAt = now();
    void this.#qp.probe().then(() => {
      this.#probing = false;
      this.#onAnswer();
    });
  }

  /**
   * Checks that the peer's host is up, with a datagram lookup. A host refuses such a lookup at once
   * if nothing serves the port.
   */
  async #lookUpHost(): Promise<void> {
    const startedAt = now();
    if (startedAt - this.#lastLookupAt < MIN_LOOKUP_INTERVAL_MS) return;
    this.#lastLookupAt = startedAt;
    const { local, remote } = this.#ends;
    const handshake = { timeout: Infinity };
    const route = {
      host: remote.address,
      port: remote.port,
      sourceAddress: local.address,
      handshake,
    };
    const request = { privateData: new Uint8Array(0), qpNumber: this.#qp.number };
    let id: CmId | undefined;
    try {
      const lookup = (id = EventChannel.newId(true));
      this.#lookups.add(lookup);
      void lookup.closed.then(() => this.#lookups.delete(lookup));
      await resolveRoute(lookup, remote.address, route);
      const { status } = await lookup.exchange(async () => {
        await lookup.run('probe the peer', (handle) => native().connect(handle, request));
        // The wait starts only now, because the steps so far may have waited for a slow event loop.
        if (lookup.isOpen) this.#askedAt ??= now();
      });
      if (status !== -errno.ETIMEDOUT) this.#onAnswer();
    } catch (error) {
      // A lookup that this side could not send, for any other reason, says nothing about the peer.
      if (id?.isOpen && hasCode(error, 'ERR_RDMA_NO_ROUTE')) {
        // The kernel waits for seconds before it gives up on a path, and that was silence too.
        this.#askedAt ??= error.errno === errno.ETIMEDOUT ? startedAt : now();
      }
    }
    id?.destroy();
  }

  /**
   * Asks the kernel whether TCP is being answered, because the device completes a probe as soon as
   * TCP has it. If the kernel's table cannot be read, the next interval tries again.
   */
  async #askTcp(): Promise<void> {
    const attempts = await unansweredAttempts(this.#ends.local.port, this.#ends.remote);
    const last = this.#tcpStall;
    const continues = last.attempts > 0 && attempts >= last.attempts;
    this.#tcpStall = { attempts, since: continues ? last.since : now() };
    if (attempts >= MISSED_INTERVALS) this.#giveUpIfSilent(this.#tcpStall.since);
  }

  #onAnswer(): void {
    this.#askedAt = undefined;
    for (const id of this.#lookups) id.destroy();
  }

  #giveUpIfSilent(since: number | undefined): void {
    const patience = this.#patience;
    if (this.#interval === 0 || since === undefined || now() - since < patience) return;
    const message = `The peer has not answered a keep-alive probe for ${patience} ms.`;
    const hint = 'It may be down or unreachable. Connect again.';
    this.#qp.destroy(this.#qp.withLinkFault(new RdmaError('ERR_RDMA_TIMEOUT', message, { hint })));
  }
}
