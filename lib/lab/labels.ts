import { Transform } from 'node:stream';

/** A longer line is broken, so that output with no line ends is not held for ever. */
const LONGEST_LINE = 65_536;

/** Passes on whole lines of any bytes, each after `label`, so that two hosts' lines never mix. */
export function labelLines(label: string): Transform {
  let rest = '';
  const labelled = (lines: string[]): Buffer =>
    Buffer.from(lines.map((line) => `${label}${line}\n`).join(''), 'latin1');
  return new Transform({
    transform(chunk: Buffer, _, done) {
      const lines = (rest + chunk.toString('latin1')).split('\n');
      rest = lines.at(-1)!.length < LONGEST_LINE ? lines.pop()! : '';
      done(null, labelled(lines));
    },
    flush(done) {
      done(null, labelled(rest === '' ? [] : [rest]));
    },
  });
}
