import { text } from '../core/arguments';
import { RdmaError } from '../core/errors';
import { nativeDevices } from '../core/native';
import { diagnoseDevice } from '../drivers/no-device';
import { destroyStaleResources } from '../core/resource';
import type { Context as PublicContext } from './api';
import { Context } from './context';
import { listDevices } from './device/device';

const openContexts = new Set<Context>();

/** Of the supported devices, the first with an active port, else the first that opens, else the first. */
function defaultDeviceName(): string | undefined {
  const devices = listDevices().filter(({ transport }) => transport !== 'unsupported');
  const active = devices.find(({ ports }) => ports.some((port) => port.state === 'active'));
  return (active ?? devices.find(({ ports }) => ports.length > 0) ?? devices.at(0))?.name;
}

function notListedError(name = 'RDMA device'): RdmaError {
  return new RdmaError('ERR_RDMA_DEVICE_REMOVED', `libibverbs listed no ${name}.`, {
    hint: 'It may have been coming or going just then. Try again.',
  });
}

function openContext(name: string | undefined): Context {
  destroyStaleResources();
  const device = nativeDevices().find((each) => each.name === name);
  if (device === undefined) throw diagnoseDevice(name) ?? notListedError(name);
  const context = new Context(device);
  openContexts.add(context);
  void context.closed.then(() => openContexts.delete(context));
  return context;
}

/**
 * Opens a device, and returns a new context that you must close. Without a `name`, the call opens
 * the first device that has an active port.
 */
export function openDevice(name?: string): PublicContext {
  return openContext(name === undefined ? defaultDeviceName() : text('name', name));
}

/** @internal The context that this thread's connections share. It closes with its last child. */
export function sharedContext(name: string): Context {
  for (const context of openContexts) {
    if (context.closesWhenUnused && context.isOpen && context.name === name) {
      if (!context.isStale()) return context;
    }
  }
  const context = openContext(name);
  context.closeWhenUnused();
  return context;
}

/** @internal The kernel cannot finish removing a software device until its contexts have closed. */
export function destroyContextsOn(name: string, error: Error): void {
  for (const context of openContexts) if (context.name === name) context.destroy(error);
}
