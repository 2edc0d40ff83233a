import { escapeControls } from '../../core/format';

const said = new Set<string>();

/** Writes one line to stderr, the first time that `subject` has this outcome. */
export function reportOnce(subject: string, outcome: string, reason?: string): void {
  const news = `node-rdma: ${subject} ${outcome}.`;
  if (said.has(news)) return;
  said.add(news);
  console.error('%s', escapeControls(reason === undefined ? news : `${news} ${reason}`));
}
