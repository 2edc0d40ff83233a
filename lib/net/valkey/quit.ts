/**
 * On QUIT the server disconnects without waiting for its last replies to leave its device. So the
 * client sends a command that does not exist in its place. The server names that command in an
 * error, in whatever mode the connection is, and the error comes after every earlier reply.
 */
import { randomBytes } from 'node:crypto';

const QUIT = ['*1\r\n$4\r\nquit\r\n', 'quit\r\n', 'quit\n'];
/** After this the server may answer nothing, so QUIT must reach it. */
const CLIENT_REPLY = ['*3\r\n$6\r\nclient\r\n$5\r\nreply\r\n', 'client reply '];
const WATCHED = [...QUIT, ...CLIENT_REPLY];
const LONGEST = CLIENT_REPLY[0].length;

const [ARRAY, NEWLINE, ZERO, NINE] = Buffer.from('*\n09');
const NOTHING: Buffer = Buffer.alloc(0);
const OK = Buffer.from('+OK\r\n');

/** Finds where each command of a RESP stream begins, so that no value passes for one. */
class CommandScanner {
  #argumentsLeft = 0;
  #valueBytesLeft = 0;
  /** Of the line that is being read: its first byte, and the number in it. */
  #kind: number | undefined;
  #number = 0;

  get isBetweenCommands(): boolean {
    return this.#argumentsLeft === 0 && this.#valueBytesLeft === 0 && this.#kind === undefined;
  }

  /** Reads from `at` to the end of a command, or of `bytes`. Returns the offset reached. */
  skipCommand(bytes: Buffer, at: number): number {
    do {
      const skipped = Math.min(this.#valueBytesLeft, bytes.length - at);
      this.#valueBytesLeft -= skipped;
      if (skipped > 0) at += skipped;
      else this.#readLineByte(bytes[at++]);
    } while (at < bytes.length && !this.isBetweenCommands);
    return at;
  }

  #readLineByte(byte: number): void {
    this.#kind ??= byte;
    if (byte >= ZERO && byte <= NINE) this.#number = 10 * this.#number + byte - ZERO;
    if (byte !== NEWLINE) return;
    if (this.#argumentsLeft > 0) {
      this.#argumentsLeft--;
      this.#valueBytesLeft = this.#number + '\r\n'.length;
    } else if (this.#kind === ARRAY) {
      this.#argumentsLeft = this.#number;
    }
    this.#kind = undefined;
    this.#number = 0;
  }
}

export class Quit {
  isAnswered = false;

  #scanner: CommandScanner | undefined = new CommandScanner();
  /** The start of what may be a watched command, and later the start of what may be the answer. */
  #held = NOTHING;
  #answer: Buffer | undefined;

  get isSent(): boolean {
    return this.#answer !== undefined;
  }

  /** Gives what to send in place of `chunk`. As the server would, it drops all that follows QUIT. */
  rewriteCommands(chunk: Buffer): Buffer {
    if (this.isSent) return NOTHING;
    const bytes = this.#afterHeld(chunk);
    for (let at = 0; at < bytes.length && this.#scanner !== undefined;) {
      if (this.#scanner.isBetweenCommands) {
        const head = bytes.toString('latin1', at, at + LONGEST).toLowerCase();
        const form = WATCHED.find((each) => head.startsWith(each) || each.startsWith(head));
        if (form !== undefined && head.length < form.length) return this.#holdFrom(bytes, at);
        if (QUIT.includes(form!)) return Buffer.concat([bytes.subarray(0, at), this.#standIn()]);
        if (form !== undefined) this.#scanner = undefined;
      }
      at = this.#scanner?.skipCommand(bytes, at) ?? at;
    }
    return bytes;
  }

  /** For what arrives once it is sent. Gives what the reader is to get in its place. */
  rewriteReplies(chunk: Buffer): Buffer {
    const answer = this.#answer!;
    const bytes = this.#afterHeld(chunk);
    const at = bytes.indexOf(answer);
    this.isAnswered = at >= 0;
    if (this.isAnswered) return Buffer.concat([bytes.subarray(0, at), OK]);
    let overlap = Math.min(answer.length - 1, bytes.length);
    while (overlap > 0 && answer.compare(bytes, bytes.length - overlap, bytes.length, 0, overlap)) {
      overlap--;
    }
    return this.#holdFrom(bytes, bytes.length - overlap);
  }

  /** The name is random, so that no stored value can pass for its answer. */
  #standIn(): Buffer {
    const name = `node-rdma-quit-${randomBytes(16).toString('hex')}`;
    this.#answer = Buffer.from(`-ERR unknown command '${name}'`);
    return Buffer.from(`${name}\r\n`);
  }

  #afterHeld(chunk: Buffer): Buffer {
    const held = this.#held;
    this.#held = NOTHING;
    return held.length === 0 ? chunk : Buffer.concat([held, chunk]);
  }

  /** Gives the bytes before `at`. */
  #holdFrom(bytes: Buffer, at: number): Buffer {
    this.#held = Buffer.from(bytes.subarray(at));
    return bytes.subarray(0, at);
  }
}
