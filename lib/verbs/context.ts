import { type Handle, nameOf, type NativeDevice, type NativeDeviceAttributes } from '../binding';
import { integer, text } from '../core/arguments';
import { errno, failedCall, RdmaError, systemError } from '../core/errors';
import { native, nativeDevices } from '../core/native';
import { diagnoseDevice } from '../core/no-device';
import { type MemoryModel, memoryModelOf } from '../core/queue-memory';
import { destroyStaleResources, Resource } from '../core/resource';
import { listFolder, readText } from '../core/sysfs';
import { type Capabilities, capabilitiesOf } from './capabilities';
import { CompletionQueue, type CompletionQueueOptions } from './completion-queue';
import {
  describeDevice,
  type DeviceInfo,
  listDevices,
  type PortInfo,
  queryPorts,
  type Transport,
} from './device';
import { type DeviceEvent, type DeviceEventTarget, isPortEvent } from './device-events';
import { ProtectionDomain } from './protection-domain';
import type { QueuePair } from './queue-pair';
import { addStats, type ContextStats, NO_STATS } from './stats';
import { cross, fillSharedArrays, sharedArrays } from './shared-arrays';

export type DeviceAttributes = DeviceInfo & NativeDeviceAttributes;

export interface ContextEvents {
  /** An asynchronous event from the device, after the library has acted on it. */
  event: [event: DeviceEvent];
}

/**
 * siw's provider takes mmap offset 0x90000 for "invalid", though the kernel hands it out, so about
 * the 72nd queue of a context fails with no errno. A first queue of 1 MiB covers that offset.
 */
const SIW_GUARD_ENTRIES = 32768;
const EVENTS_PER_WAKE = 64;

const openContexts = new Set<Context>();

/** An open device. */
export class Context extends Resource<ContextEvents> {
  /** The device's name. */
  readonly name: string;
  readonly transport: Transport;
  readonly capabilities: Readonly<Capabilities>;
  /** @internal */
  readonly queuePairs = new Set<QueuePair>();
  /** @internal */
  readonly limits: NativeDeviceAttributes;
  /** @internal As they were at opening. */
  readonly ports: PortInfo[];
  /** @internal */
  readonly memoryModel: MemoryModel;
  /** @internal By handle, the objects that events can name. */
  readonly eventTargets = new Map<Handle, DeviceEventTarget>();

  readonly #device: NativeDevice;
  #siwGuard: Handle = 0;
  #lastWoken: CompletionQueue | undefined;
  #closedQueuePairs = NO_STATS;

  /** @internal */
  constructor(device: NativeDevice) {
    super('device context', []);
    const addon = native();
    fillSharedArrays();
    this.#device = device;
    this.name = device.name;
    this.memoryModel = memoryModelOf(device.name);
    try {
      this.handle = addon.openContext(device.name);
      addon.watchContext(
        this.handle,
        (failed) => (failed ? this.#lost() : this.#wakeQueues()),
        (failed) => (failed ? this.#lost() : this.readEvents()),
      );
      this.limits = addon.queryDevice(this.handle);
      this.ports = queryPorts(this.handle, device.iwarp);
      if (this.memoryModel === 'siw') {
        this.#siwGuard = addon.createCompletionQueue(this.handle, SIW_GUARD_ENTRIES);
      }
    } catch (thrown) {
      this.destroy();
      throw diagnoseDevice(device.name) ?? systemError(thrown, `open ${device.name}`);
    }
    this.transport = describeDevice(device, this.ports).transport;
    this.capabilities = capabilitiesOf(this.limits, device.iwarp);
    openContexts.add(this);
  }

  /** The device's limits, and the present state of its ports. */
  query(): DeviceAttributes {
    return this.call(`query ${this.name}`, () => ({
      ...describeDevice(this.#device, queryPorts(this.handle, this.#device.iwarp)),
      ...native().queryDevice(this.handle),
    }));
  }

  /** The present state and GID table of a port, counted from 1. */
  queryPort(port = 1): PortInfo {
    const index = integer('port', port, 1, this.ports.length) - 1;
    return this.call(`query ${this.name}`, () => queryPorts(this.handle, this.#device.iwarp))[
      index
    ];
  }

  /** A port's partition keys, by index. */
  queryPkeys(port = 1): number[] {
    integer('port', port, 1, this.ports.length);
    if (this.#device.iwarp) return [];
    return this.call(`query ${this.name}`, () => {
      const length = native().queryPort(this.handle, port).pkeyTableLength;
      return Array.from({ length }, (_, index) => native().queryPkey(this.handle, port, index));
    });
  }

  /** The kernel's counters for a port, by their names in sysfs. They cover every process. */
  portCounters(port = 1): Record<string, bigint> {
    const folder = `/sys/class/infiniband/${this.name}/ports/${integer('port', port, 1, this.ports.length)}`;
    const counters: Record<string, bigint> = {};
    for (const group of [`${folder}/counters`, `${folder}/hw_counters`]) {
      for (const name of listFolder(group)) {
        const value = readText(`${group}/${name}`) ?? '';
        // lifespan is a setting: how long the kernel caches these.
        if (/^\d+$/.test(value) && name !== 'lifespan') counters[name] = BigInt(value);
      }
    }
    return counters;
  }

  stats(): ContextStats {
    const totals = [...this.queuePairs]
      .map((qp) => qp.stats())
      .reduce(addStats, this.#closedQueuePairs);
    return { ...totals, queuePairs: this.queuePairs.size };
  }

  /** @internal Keeps a closed queue pair's counts. */
  forget(qp: QueuePair): void {
    if (this.queuePairs.delete(qp))
      this.#closedQueuePairs = addStats(this.#closedQueuePairs, qp.stats());
  }

  createProtectionDomain(): ProtectionDomain {
    const handle = this.call(`create a protection domain on ${this.name}`, () =>
      native().createProtectionDomain(this.handle),
    );
    return new ProtectionDomain(this, handle);
  }

  /** A completion queue that several queue pairs can share. */
  createCompletionQueue(options?: CompletionQueueOptions): CompletionQueue {
    return CompletionQueue.createShared(this, options);
  }

  /** @internal */
  readEvents(): void {
    const addon = native();
    for (let count = 0; count < EVENTS_PER_WAKE && this.handle !== 0; count++) {
      let event;
      try {
        event = addon.readDeviceEvent(this.handle);
      } catch (thrown) {
        return this.#readFailed(thrown);
      }
      if (event === undefined) return;
      const type = nameOf(addon.deviceEvent, event.type);
      if (type === 'deviceFatal') {
        this.#lost();
        this.announce('event', { type });
      } else if (isPortEvent(type)) {
        this.announce('event', { type, port: event.subject });
      } else if (type !== undefined) {
        const described = this.eventTargets.get(event.subject)?.onDeviceEvent(type);
        if (described !== undefined) this.announce('event', described);
      }
    }
  }

  #wakeQueues(): void {
    const { readCompletionEvents, words, woken, batchSize } = sharedArrays();
    // It is likely the same queue again, whose reply then need not wait for a system call.
    this.#lastWoken?.anticipate();
    // One read takes one event. The descriptor stays readable if there are more.
    const limit = Math.min(this.eventTargets.size >> 1, batchSize) || 1;
    const count = cross(readCompletionEvents, this.handle, limit);
    if (count < 0) this.#readFailed(failedCall('ibv_get_cq_event', -count));
    for (let i = 0; i < count; i++) {
      this.#lastWoken = this.eventTargets.get(words[woken + i]) as CompletionQueue | undefined;
      this.#lastWoken?.service();
    }
  }

  #readFailed(thrown: unknown): void {
    native().unwatch(this.handle); // It would stay readable.
    if ((thrown as RdmaError).errno === errno.EIO) this.#lost();
    else this.destroy(this.explain(thrown, `read the events of ${this.name}`));
  }

  #lost(): void {
    this.destroy(deviceRemovedError(this.name));
  }

  /** @internal */
  protected override async release(): Promise<void> {
    openContexts.delete(this);
    try {
      if (this.#siwGuard !== 0) await native().release(this.#siwGuard);
    } finally {
      await super.release();
    }
  }
}

export function deviceRemovedError(name: string): RdmaError {
  return new RdmaError('ERR_RDMA_DEVICE_REMOVED', `The device ${name} was removed or has failed.`, {
    hint: 'Listen or connect again once it is back.',
  });
}

/** The kernel cannot finish removing a software device until every context on it has closed. */
export function destroyContextsOn(name: string, error: Error): void {
  for (const context of openContexts) if (context.name === name) context.destroy(error);
}

/** The first device with an active port, else the first that opens, else the first. */
function defaultDeviceName(): string | undefined {
  const devices = listDevices();
  const active = devices.find(({ ports }) => ports.some((port) => port.state === 'active'));
  return (active ?? devices.find(({ ports }) => ports.length > 0) ?? devices.at(0))?.name;
}

/** Opens a new context that the caller owns, by default on the first device that is up. */
export function openDevice(name?: string): Context {
  const wanted = name === undefined ? defaultDeviceName() : text('name', name);
  destroyStaleResources();
  const device = nativeDevices().find((each) => each.name === wanted);
  if (device !== undefined) return new Context(device);
  throw diagnoseDevice(wanted) ?? deviceRemovedError(wanted ?? 'in use');
}

/** The context that this thread's connections share. It closes with its last child. */
export function sharedContext(name: string): Context {
  for (const context of openContexts) {
    if (context.closesWhenUnused && context.isOpen && context.name === name) {
      if (!context.isStale()) return context;
    }
  }
  const context = openDevice(name);
  context.closesWhenUnused = true;
  return context;
}
