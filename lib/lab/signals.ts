import { constants } from 'node:os';

const FORWARDED = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
// One Ctrl-C under `npm run` arrives twice: from the terminal, and again from npm.
const ECHO_WINDOW = 500;

export function exitStatusFor(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** Hands this process's termination signals to `listener` until the returned function is called. */
export function interceptSignals(listener: (signal: NodeJS.Signals) => void): () => void {
  let lastAt = -Infinity;
  const dropEchoes = (signal: NodeJS.Signals): void => {
    if (performance.now() - lastAt < ECHO_WINDOW) return;
    lastAt = performance.now();
    listener(signal);
  };
  for (const signal of FORWARDED) process.on(signal, dropEchoes);
  return () => {
    for (const signal of FORWARDED) process.off(signal, dropEchoes);
  };
}
