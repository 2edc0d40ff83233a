/**
 * Quotes one shell word. The result has one character per byte, so that bytes that are not UTF-8
 * survive: encode a script that contains it with `scriptBytes`.
 */
export function quote(word: string | Buffer): string {
  return `'${Buffer.from(word).toString('latin1').replaceAll("'", "'\\''")}'`;
}

export function scriptBytes(script: string): Buffer {
  return Buffer.from(script, 'latin1');
}
