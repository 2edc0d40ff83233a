import { type Addon, loadAddon, type NativeDevice } from '../binding';
import { RdmaError } from './errors';

/** The addon. Throws ERR_RDMA_NO_DEVICE if it cannot be loaded. */
export function native(): Addon {
  const addon = loadAddon();
  if (addon instanceof Error) throw explainLoadFailure(addon);
  return addon;
}

export function nativeDevices(): NativeDevice[] {
  const addon = loadAddon();
  try {
    return addon instanceof Error ? [] : addon.listDevices();
  } catch {
    return []; // libibverbs fails, rather than list none, on a kernel without RDMA.
  }
}

function explainLoadFailure(cause: Error): RdmaError {
  const library = /lib(ibverbs|rdmacm|nl-[\w-]+)\.so[.\d]*/.exec(cause.message)?.[0];
  if (library !== undefined) {
    return new RdmaError('ERR_RDMA_NO_DEVICE', `The system's ${library} cannot be loaded.`, {
      reason: 'no-library',
      cause,
      hint:
        'Install rdma-core 35 or later: apt-get install libibverbs1 librdmacm1 ibverbs-providers, ' +
        'or dnf install libibverbs librdmacm.',
    });
  }
  return new RdmaError('ERR_RDMA_NO_DEVICE', "node-rdma's native addon cannot be loaded.", {
    reason: 'no-addon',
    cause,
    hint:
      process.platform === 'linux'
        ? 'Install a C++ compiler and the libibverbs and librdmacm headers, then run npm rebuild node-rdma.'
        : `RDMA needs Linux, and this is ${process.platform}.`,
  });
}
