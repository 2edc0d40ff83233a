/** The releases whose programs must keep working, for compatibility.ts. */
export interface Release {
  version: string;
  commit: string;
  /** Modules under dist/lib that only the tests below use. They load as empty. */
  internalModules: string[];
  /** By file and title, the tests that are left out, each with the internals that it touches. */
  internalTests: Record<string, Record<string, string>>;
  /** By file, the lines that expect a refusal of what has since been allowed. They are taken out. */
  liftedRefusals: Record<string, string[]>;
}

export const RELEASES: Release[] = [
  {
    version: '0.1.0',
    commit: 'bf52575',
    internalModules: ['cli/doctor/transfer', 'core/native', 'verbs/shared-arrays'],
    liftedRefusals: {
      'device/data-path.test.js': ['[TypeError, () => client.send([Buffer.alloc(1)])],'],
    },
    internalTests: {
      'device/cli-inspect.test.js': {
        'a transfer that goes through another device proves nothing': 'calls checkTransfer',
        'without an address, the transfer joins its queue pairs by hand': 'calls checkTransfer',
      },
      'device/connections.test.js': {
        'read depths are clamped to what the peer grants': 'reads qp.operands',
      },
      'device/data-path.test.js': {
        'the first send of a turn is posted at once': "replaces the addon's posting calls",
        'the addon refuses a range that got past the checks': "overwrites a region's length",
      },
      'device/incident-failed-qp-creation.lab.test.js': {
        'the move to INIT fails': "replaces the addon's transition",
        "siw's 72nd queue pair is created like any other": 'reads pd.children',
        'without the guard queue, its NULL': "replaces the addon's createCompletionQueue",
      },
      'device/queues.test.js': {
        'a chain that is only partly posted': "replaces the addon's createQueuePair",
        'spinning leaves timers running': 'spies on cq.service',
        'a poller that finds nothing gives way': "spies on the addon's yieldProcessor",
        'a queue that wakes again is polled': "spies on the addon's readCompletionEvents",
      },
      'device/random-calls.test.js': {
        'random calls, valid and invalid': 'its fixture reads region.registration',
      },
      'device/streaks.test.js': {
        'the addon forgets what it last posted': 'calls the addon with raw handles',
      },
    },
  },
];
