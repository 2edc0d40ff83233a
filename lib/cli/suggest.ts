/** Edits between two words, where swapping neighbours counts as one. */
function distance(a: string, b: string): number {
  const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const row = [i];
    for (let j = 1; j <= b.length; j++) {
      const replace = rows[i - 1][j - 1] + (a[i - 1] === b[j - 1] ? 0 : 1);
      const swapped = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      const swap = swapped ? rows[i - 2][j - 2] + 1 : Infinity;
      row.push(Math.min(replace, swap, rows[i - 1][j] + 1, row[j - 1] + 1));
    }
    rows.push(row);
  }
  return rows[a.length][b.length];
}

/** The choice that `typed` most likely meant, if any is close. */
export function nearest(typed: string, choices: readonly string[]): string | undefined {
  const word = typed.toLowerCase();
  const scored = choices.map((choice) => {
    const lower = choice.toLowerCase();
    const edits = distance(word, lower);
    const begun = word.length > 1 && lower.startsWith(word);
    return { choice, edits: begun ? Math.min(edits, 1) : edits };
  });
  const best = scored.sort((a, b) => a.edits - b.edits).at(0);
  const allowed = Math.min(Math.max(1, Math.floor(word.length / 3)), word.length - 1);
  return best !== undefined && best.edits <= allowed ? best.choice : undefined;
}

export function listOf(words: readonly string[], conjunction = 'and'): string {
  if (words.length < 2) return words.join('');
  return `${words.slice(0, -1).join(', ')} ${conjunction} ${words.at(-1)}`;
}

/** A sentence that offers the nearest choice, or else all of them. */
export function suggest(typed: string, choices: readonly string[], prefix = ''): string {
  const guess = nearest(typed, choices);
  if (guess !== undefined) return `Did you mean ${prefix}${guess}?`;
  const all = choices.map((choice) => prefix + choice);
  return `Use ${listOf(all, 'or')}.`;
}
