import type { Writable } from 'node:stream';

export type OutputStream = Writable & { isTTY?: boolean; columns?: number };

export interface Streams {
  stdout: OutputStream;
  stderr: OutputStream;
  env: NodeJS.ProcessEnv;
}

const STYLES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, cyan: 36 };
const CLEAR_LINE = '\r\x1b[K';
const DEFAULT_COLUMNS = 100;

export type Style = keyof typeof STYLES;

/** Results go to stdout, and everything else to stderr. */
export class Terminal {
  readonly streams: Streams;
  readonly #colours: boolean;
  readonly #showsProgress: boolean;
  #progressShown = false;

  constructor(streams: Streams) {
    const { stdout, stderr, env } = streams;
    const capable = env.TERM !== 'dumb';
    this.streams = streams;
    this.#colours = capable && stdout.isTTY === true && !env.NO_COLOR;
    this.#showsProgress = capable && stderr.isTTY === true;
  }

  get columns(): number {
    return this.streams.stdout.columns || DEFAULT_COLUMNS;
  }

  /** For text that goes to stdout. */
  paint(style: Style, text: string): string {
    return this.#colours && text !== '' ? `\x1b[${STYLES[style]}m${text}\x1b[0m` : text;
  }

  print(...lines: string[]): void {
    this.#write(this.streams.stdout, lines);
  }

  /** One value a line, so that a server's events can be read as they come. */
  printJson(value: unknown): void {
    this.print(JSON.stringify(value));
  }

  complain(...lines: string[]): void {
    this.#write(this.streams.stderr, lines);
  }

  /** Shows a line until the next output replaces it. */
  progress(text: string): void {
    if (!this.#showsProgress) return;
    const { stderr } = this.streams;
    // A line that wraps could not be cleared.
    stderr.write(CLEAR_LINE + text.slice(0, (stderr.columns || DEFAULT_COLUMNS) - 1));
    this.#progressShown = true;
  }

  clearProgress(): void {
    if (this.#progressShown) this.streams.stderr.write(CLEAR_LINE);
    this.#progressShown = false;
  }

  #write(stream: OutputStream, lines: string[]): void {
    this.clearProgress();
    if (stream.writable) stream.write(lines.map((line) => `${line}\n`).join(''));
  }
}
