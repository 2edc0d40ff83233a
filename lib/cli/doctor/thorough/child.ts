/** The process that runs a port's self-checks, one for each message. */
import { ignore } from '../../../core/errors';
import { runSelfCheck } from './checks';
import type { Target } from './trial';

export interface Order {
  name: string;
  target: Target;
}

const ORPHAN_GRACE_MS = 1000;

const reply = (message: unknown): unknown => process.send!(message, undefined, undefined, ignore);

// Ctrl-C reaches this process too. The parent lets the present check end in order.
process.on('SIGINT', ignore);
// A check that has failed leaves its other operations behind.
process.on('unhandledRejection', ignore);
process.on('disconnect', () => setTimeout(() => process.exit(), ORPHAN_GRACE_MS).unref());
process.on('message', ({ name, target }: Order) => void runSelfCheck(name, target).then(reply));
reply('ready');
