/**
 * Quotes one shell word. The result has one character per byte, so that bytes that are not UTF-8
 * survive: encode a script that contains it with `scriptBytes`.
 */
export function quote(word: string | Buffer): string {
  return `'${Buffer.from(word).toString('latin1').replaceAll("'", "'\\''")}'`;
}

/** A command that prints each text on a line. */
export function printLines(texts: string[]): string {
  return `printf '%s\\n' ${texts.map(quote).join(' ')}`;
}

/** Runs many commands in one process of an iproute2 tool, since starting one is slow. */
export function batch(tool: string, commands: string[]): string {
  return `${printLines(commands)} | ${tool} -b -`;
}

export function scriptBytes(script: string): Buffer {
  return Buffer.from(script, 'latin1');
}
