/** The first frames of a connection: the versions, the limits, and whether the client is let in. */
import { randomBytes } from 'node:crypto';
import { RdmaError } from '..';
import { outOfRange } from '../core/arguments';
import { now } from '../core/realm';
import { asError } from '../core/thrown';
import type { Credentials } from './api';
import type { Incoming } from './decoder';
import { refusalError } from './errors';
import { encodeFields, type Fields } from './fields';
import type { FrameWriter } from './frame-writer';
import { Memory, sizeOf, sourceOf } from './memory';
import {
  Frame,
  MAX_REQUESTS,
  MAX_SEGMENTS,
  protocolError,
  Refusal,
  VERSION,
  versionError,
} from './wire';

const CHALLENGE_BYTES = 32;
const MAX_CREDENTIALS_BYTES = 4096;

export interface Applicant {
  credentials: Buffer | undefined;
  challenge: Buffer;
  signal: AbortSignal;
}

export interface Gate {
  /** Whether the server has no room for this client. */
  readonly isFull: boolean;
  /** Whether other threads or workers serve the same port. */
  readonly isShared: boolean;
  /** Decides whether the client is served. It never rejects. */
  readonly admit: ((applicant: Applicant) => Promise<boolean>) | undefined;
}

export interface Greeter {
  readonly maxMessageSize: number;
  /** Only a server has this. */
  readonly gate: Gate | undefined;
  readonly credentials: Credentials | undefined;
}

export interface HandshakeOwner {
  readonly writer: FrameWriter;
  readonly isOver: boolean;
  /** `peer` has the fields of the peer's Settings. */
  onAgreed(maxMessageSize: number, peer: Fields): void;
  refuse(refusal: Refusal, error: Error): void;
  destroy(error: Error): void;
}

/** Returns a copy. */
export function checkCredentials(credentials: unknown): Buffer {
  const source = sourceOf('credentials', credentials);
  const size = sizeOf(source);
  if (source instanceof Memory) source.release();
  else if (size <= MAX_CREDENTIALS_BYTES) return Buffer.from(source);
  throw outOfRange(`credentials has ${size} bytes, and the limit is ${MAX_CREDENTIALS_BYTES}.`);
}

export class Handshake {
  readonly #session: HandshakeOwner;
  readonly #greeter: Greeter;
  readonly #hasBulk: boolean;
  readonly #stopped = new AbortController();
  /** The frame that may come next. None may while this side's program decides. */
  #expected: Frame | undefined = Frame.Hello;
  #challenge = Buffer.alloc(0);
  #maxMessageSize = 0;
  #peer: Fields = {};
  #isLeaving = false;

  constructor(session: HandshakeOwner, greeter: Greeter, hasBulk: boolean) {
    this.#session = session;
    this.#greeter = greeter;
    this.#hasBulk = hasBulk;
  }

  /** On iWARP the client must speak first. */
  start(): void {
    if (this.#greeter.gate === undefined) this.#greet();
  }

  stop(error: Error): void {
    if (this.#expected === undefined) this.#stopped.abort(error);
  }

  /** Sends the client to the port's other servers. A refusal must follow the greetings. */
  leave(): void {
    this.#isLeaving = true;
    if (this.#expected !== Frame.Hello) this.#refuse(Refusal.Leaving);
  }

  #refuse(refusal: Refusal): void {
    this.#session.refuse(refusal, refusalError(refusal));
  }

  timeoutError(timeout: number): RdmaError {
    const decider = this.#greeter.gate === undefined ? 'credentials' : 'admit';
    const [message, hint] =
      this.#expected === undefined
        ? [`${decider} had not decided after ${timeout} ms.`, 'Decide sooner, or raise timeout.']
        : [
            `The peer sent no greeting within ${timeout} ms.`,
            'Check that it is a node-rdma channel, or raise timeout.',
          ];
    return new RdmaError('ERR_RDMA_TIMEOUT', message, { hint });
  }

  onFrame(frame: Incoming): void {
    const { type } = frame;
    const { gate } = this.#greeter;
    if (type === Frame.Refuse && gate === undefined) throw refusalError(frame.id);
    if (type !== this.#expected)
      throw protocolError('it did not wait for the end of the handshake');
    if (type === Frame.Hello) return this.#onHello(frame);
    if (type === Frame.Welcome) return this.#session.onAgreed(this.#maxMessageSize, this.#peer);
    const { challenge, credentials, ...limits } = frame.fields;
    this.#peer = limits;
    this.#expected = undefined;
    if (gate === undefined) void this.#logIn(Buffer.from(challenge ?? []));
    else if (gate.admit === undefined) this.#session.onAgreed(this.#maxMessageSize, limits);
    else void this.#decide(gate.admit, credentials && Buffer.from(credentials));
  }

  #greet(): void {
    this.#session.writer.writeHello(VERSION, this.#greeter.maxMessageSize);
  }

  /** Each side names its highest version, and both speak the lower. */
  #onHello({ id: version, length }: Incoming): void {
    const { gate, maxMessageSize } = this.#greeter;
    this.#maxMessageSize = Math.min(maxMessageSize, length);
    this.#expected = Frame.Settings;
    if (gate === undefined && version < VERSION) throw versionError(version);
    if (gate === undefined) return;
    this.#greet();
    if (version < VERSION) return this.#session.refuse(Refusal.Version, versionError(version));
    if (this.#isLeaving) return this.#refuse(Refusal.Leaving);
    if (gate.isFull) return this.#refuse(Refusal.Full);
    this.#sendSettings({ challenge: (this.#challenge = randomBytes(CHALLENGE_BYTES)) });
  }

  #sendSettings(fields: Fields): void {
    const maxSegments = this.#hasBulk ? MAX_SEGMENTS : undefined;
    const all = { ...fields, maxRequests: MAX_REQUESTS, maxSegments, clock: now() };
    this.#session.writer.write(Frame.Settings, 0, 0, encodeFields(all));
  }

  async #logIn(challenge: Buffer): Promise<void> {
    const given = this.#greeter.credentials;
    try {
      const credentials =
        typeof given === 'function' ? checkCredentials(await given(challenge)) : given;
      this.#expected = Frame.Welcome;
      if (!this.#session.isOver)
        this.#sendSettings({ credentials: credentials as Buffer | undefined });
    } catch (thrown) {
      this.#session.destroy(asError(thrown, 'credentials'));
    }
  }

  async #decide(admit: NonNullable<Gate['admit']>, credentials: Buffer | undefined): Promise<void> {
    const { signal } = this.#stopped;
    const isAdmitted = await admit({ credentials, challenge: this.#challenge, signal });
    if (this.#session.isOver) return;
    this.#expected = Frame.Welcome;
    if (isAdmitted) this.#session.onAgreed(this.#maxMessageSize, this.#peer);
    else this.#refuse(Refusal.NotAdmitted);
  }
}
