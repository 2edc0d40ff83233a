/** Says why the addon did not load, from what the loader reported. */
import { foreignRuntime, IS_BUNDLED } from '../binding';
import { errno, RdmaError } from './errors';
import { shortageError } from './shortage';
import { readText } from './sysfs';

const ACTION = "load node-rdma's native addon";

/** The dynamic loader gives its errno only as text, and Node's file calls give it by name. */
const SHORTAGES: [RegExp, number][] = [
  [/ENFILE|too many open files in system/i, errno.ENFILE],
  [/EMFILE|too many open files|no file descriptors available/i, errno.EMFILE],
  [/ENOMEM|cannot allocate memory|out of memory/i, errno.ENOMEM],
];

/** glibc says this without an errno, both for a lack of memory and for a noexec mount. */
const MAPPING_FAILURE = /failed to map segment|cannot map zero-fill pages/;

function mappingsAreLimited(): boolean {
  return (
    /^Max (address space|data size) +\d/m.test(readText('/proc/self/limits') ?? '') ||
    readText('/proc/sys/vm/overcommit_memory') === '2'
  );
}

function shortageIn(report: string): number | undefined {
  if (MAPPING_FAILURE.test(report) && mappingsAreLimited()) return errno.ENOMEM;
  return SHORTAGES.find(([pattern]) => pattern.test(report))?.[1];
}

function addonHint(report: string): string {
  if (process.platform !== 'linux') return `RDMA needs Linux, and this is ${process.platform}.`;
  if (MAPPING_FAILURE.test(report)) return 'Its file system may be mounted noexec.';
  if (/permission denied/i.test(report)) {
    return "Let this user read the package's folder, or call listDevices() before process.setuid().";
  }
  return 'Install a C++ compiler and the libibverbs and librdmacm headers, then run npm rebuild node-rdma.';
}

let hasWarnedOfBundle = false;

/** The fallback would hide it, and so would an empty `listDevices()`. Hence the warning. */
function bundleError(cause: Error): RdmaError {
  const error = new RdmaError(
    'ERR_RDMA_NO_DEVICE',
    'node-rdma was bundled, and so cannot find its native addon.',
    {
      reason: 'no-addon',
      cause,
      hint: "Mark the package external, as with esbuild's --external:node-rdma or Next.js's serverExternalPackages, and install it beside the bundle.",
    },
  );
  if (!hasWarnedOfBundle) process.emitWarning(error.message, { code: 'RDMA_BUNDLED' });
  hasWarnedOfBundle = true;
  return error;
}

export function explainLoadFailure(cause: Error): RdmaError {
  const runtime = foreignRuntime();
  if (runtime !== undefined) {
    const message = `node-rdma cannot use RDMA on ${runtime}: its addon needs Node's event loop, libuv.`;
    const hint = "Run the program with Node. Streams and channels can use fallback: 'tcp'.";
    return new RdmaError('ERR_RDMA_NO_DEVICE', message, { reason: 'unsupported-runtime', hint });
  }
  if (IS_BUNDLED && !process.env.NODE_RDMA_ADDON) return bundleError(cause);
  const report = cause.message.trim().split('\n')[0].replace(/\.$/, '');
  const code = shortageIn(report);
  if (code !== undefined) return shortageError(ACTION, code, cause);

  const library = /lib(ibverbs|rdmacm|nl-[\w-]+)\.so[.\d]*/.exec(report)?.[0];
  if (library === undefined) {
    const message = `node-rdma's native addon cannot be loaded: ${report}.`;
    const hint = addonHint(report);
    return new RdmaError('ERR_RDMA_NO_DEVICE', message, { reason: 'no-addon', cause, hint });
  }
  const message = `The system's ${library} cannot be loaded: ${report}.`;
  const hint =
    'Install rdma-core 35 or later: apt-get install libibverbs1 librdmacm1 ibverbs-providers, ' +
    'or dnf install libibverbs librdmacm. For tests without it: npx node-rdma sim -- COMMAND';
  return new RdmaError('ERR_RDMA_NO_DEVICE', message, { reason: 'no-library', cause, hint });
}
