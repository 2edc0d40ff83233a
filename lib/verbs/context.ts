/**
 * An open device. This file is above the subfolders, because a context creates the objects that
 * they define.
 */
import { type Handle, nameOf, type NativeDevice } from '../binding';
import { fillSharedArrays } from '../binding/shared-arrays';
import { integer } from '../core/arguments';
import { errno, failedCall, RdmaError, systemError } from '../core/errors';
import { native } from '../core/native';
import { diagnoseDevice } from '../drivers/no-device';
import { now } from '../core/realm';
import { Resource } from '../core/resource';
import { descriptorShortage } from '../core/shortage';
import type { Summary } from '../core/summary';
import { listFolder, readText } from '../core/sysfs';
import type { MemoryModel } from '../drivers/memory-model';
import { memoryModelOf } from '../drivers/queue-memory';
import { type Quirks, quirksOfDevice } from '../drivers/quirks';
import { whyUnsupported } from '../drivers/unsupported';
import type * as api from './api';
import { capabilitiesOf } from './device/capabilities';
import { describeDevice, queryPorts } from './device/device';
import { type DeviceEventTarget, isPortEvent } from './device/events';
import { threadTotals, Totals } from './device/stats';
import { readCompletionEvents } from './engine/completion-loop';
import { ProtectionDomain } from './protection-domain';
import { CompletionQueue } from './queues/completion-queue';

/**
 * The size of a first, unused queue of 1 MiB, which occupies the offset that the quirk
 * `refusesOneMmapOffset` refuses.
 */
const PADDING_ENTRIES = 32768;
const EVENTS_PER_WAKE = 64;
/** A failure this soon after a port went down mentions that, even if the port is up again. */
const PORT_ERROR_MS = 10_000;

export class Context extends Resource<api.ContextEvents> implements api.Context {
  readonly name: string;
  readonly transport: api.Transport;
  readonly capabilities: Readonly<api.Capabilities>;

  readonly #device: NativeDevice;
  readonly #limits: api.DeviceLimits;
  readonly #ports: readonly Pick<api.PortInfo, 'transport' | 'maxMessageSize'>[];
  readonly #quirks: Quirks;
  readonly #memoryModel: MemoryModel;
  readonly #eventTargets = new Map<Handle, DeviceEventTarget>();
  readonly #totals = new Totals(threadTotals);
  /** The time at which each port last went down. */
  readonly #portErrors = new Map<number, number>();
  #padding: Handle = 0;

  constructor(device: NativeDevice) {
    super('device context', []);
    const addon = native();
    fillSharedArrays(addon);
    this.#device = device;
    this.name = device.name;
    this.#quirks = quirksOfDevice(device.name);
    this.#memoryModel = memoryModelOf(device.name);
    let ports;
    try {
      this.handle = addon.openContext(device.name);
      addon.watchContext(
        this.handle,
        (failed) => (failed ? this.#onRemoved() : this.#onCompletionEvent()),
        (failed) => (failed ? this.#onRemoved() : this.readEvents()),
      );
      this.#limits = addon.queryDevice(this.handle);
      this.#ports = ports = queryPorts(this.handle, device);
      if (this.#quirks.refusesOneMmapOffset) {
        this.#padding = addon.createCompletionQueue(this.handle, PADDING_ENTRIES, 0, false);
      }
    } catch (thrown) {
      this.destroy();
      throw diagnoseDevice(device.name) ?? systemError(thrown, `open ${device.name}`);
    }
    this.transport = describeDevice(device, ports).transport;
    this.capabilities = capabilitiesOf(this.#limits, device.iwarp, this.#quirks);
  }

  createProtectionDomain(): ProtectionDomain {
    const handle = this.call(this.#domainAction(), () =>
      native().createProtectionDomain(this.handle, false),
    );
    return new ProtectionDomain(this, handle);
  }

  /** Creates a domain off the event loop, because a NIC's driver sleeps while it does so. */
  async createDomainInBackground(): Promise<ProtectionDomain> {
    const action = this.#domainAction();
    this.assertUsable();
    const pd = new ProtectionDomain(this, 0);
    await pd.adoptHandle(
      () => native().createProtectionDomain(this.handle, true),
      (thrown) => this.explain(thrown, action),
    );
    return pd;
  }

  #domainAction(): string {
    if (this.transport !== 'unsupported') return `create a protection domain on ${this.name}`;
    const message = whyUnsupported(this.name) ?? `${this.name} is not supported.`;
    const hint = 'Open another device.';
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', message, { hint });
  }

  createCompletionQueue(options?: api.CompletionQueueOptions): CompletionQueue {
    return CompletionQueue.createShared(this, options);
  }

  query(): api.DeviceAttributes {
    return this.call(`query ${this.name}`, () => ({
      ...describeDevice(this.#device, queryPorts(this.handle, this.#device)),
      ...native().queryDevice(this.handle),
    }));
  }

  queryPort(port = 1): api.PortInfo {
    const index = this.#checkPort(port) - 1;
    const ports = this.call(`query ${this.name}`, () => queryPorts(this.handle, this.#device));
    return ports[index];
  }

  queryPkeys(port = 1): number[] {
    this.#checkPort(port);
    if (this.#device.iwarp) return [];
    return this.call(`query ${this.name}`, () => {
      const length = native().queryPort(this.handle, port).pkeyTableLength;
      return Array.from({ length }, (_, index) => native().queryPkey(this.handle, port, index));
    });
  }

  portCounters(port = 1): Record<string, bigint> {
    const folder = `/sys/class/infiniband/${this.name}/ports/${this.#checkPort(port)}`;
    const shortage = descriptorShortage(`read the counters of ${this.name}`, 1);
    if (shortage !== undefined) throw shortage;
    const counters: Record<string, bigint> = {};
    for (const group of [`${folder}/counters`, `${folder}/hw_counters`]) {
      for (const name of listFolder(group)) {
        const value = readText(`${group}/${name}`) ?? '';
        // lifespan is not a counter. It sets how long the kernel caches the counters.
        if (/^\d+$/.test(value) && name !== 'lifespan') counters[name] = BigInt(value);
      }
    }
    const toJSON = (): object =>
      Object.fromEntries(Object.entries(counters).map(([name, count]) => [name, String(count)]));
    return Object.defineProperty(counters, 'toJSON', { value: toJSON });
  }

  stats(): api.ContextStats {
    return this.#totals.stats;
  }

  override toJSON(): Summary {
    const { queuePairs, outstandingSends, outstandingReceives } = this.stats();
    const { name, transport } = this;
    return {
      ...super.toJSON(),
      name,
      transport,
      queuePairs,
      outstandingSends,
      outstandingReceives,
    };
  }

  get limits(): api.DeviceLimits {
    return this.#limits;
  }

  /**
   * The properties of each port that cannot change while the context is open. `queryPort` has the
   * rest.
   */
  get ports(): readonly Pick<api.PortInfo, 'transport' | 'maxMessageSize'>[] {
    return this.#ports;
  }

  get quirks(): Quirks {
    return this.#quirks;
  }

  get memoryModel(): MemoryModel {
    return this.#memoryModel;
  }

  /** The objects that the device's events can name, by handle. */
  get eventTargets(): Map<Handle, DeviceEventTarget> {
    return this.#eventTargets;
  }

  get totals(): Totals {
    return this.#totals;
  }

  /**
   * Describes a port that is down, or that went down recently and after the time `since`. Otherwise
   * returns undefined.
   */
  describePortFault(port: number, since: number): string | undefined {
    const subject = `The local link, port ${port} of ${this.name},`;
    try {
      const { state } = native().queryPort(this.handle, port);
      if (state !== native().portState.active) return `${subject} is down.`;
    } catch {
      return undefined; // The failure that is being explained still stands.
    }
    const earliest = Math.max(since, now() - PORT_ERROR_MS);
    const wentDown = (this.#portErrors.get(port) ?? -Infinity) >= earliest;
    return wentDown ? `${subject} went down and came back.` : undefined;
  }

  readEvents(): void {
    const addon = native();
    for (let count = 0; count < EVENTS_PER_WAKE && this.handle !== 0; count++) {
      let event;
      try {
        event = addon.readDeviceEvent(this.handle);
      } catch (thrown) {
        return this.#onReadFailed(thrown);
      }
      if (event === undefined) return;
      const type = nameOf(addon.deviceEvent, event.type);
      if (type === 'deviceFatal') {
        this.#onRemoved();
        this.emitSafely('event', { type });
      } else if (isPortEvent(type)) {
        if (type === 'portError') this.#portErrors.set(event.subject, now());
        this.emitSafely('event', { type, port: event.subject });
      } else if (type !== undefined) {
        const described = this.#eventTargets.get(event.subject)?.onDeviceEvent(type);
        if (described !== undefined) this.emitSafely('event', described);
      }
    }
  }

  #checkPort(port: number): number {
    return integer('port', port, 1, this.#ports.length);
  }

  #onCompletionEvent(): void {
    const result = this.handle === 0 ? 0 : readCompletionEvents(this.handle);
    if (result < 0) this.#onReadFailed(failedCall('ibv_get_cq_event', -result));
  }

  #onReadFailed(thrown: unknown): void {
    native().unwatch(this.handle); // The descriptor would stay readable.
    if ((thrown as RdmaError).errno === errno.EIO) this.#onRemoved();
    else this.destroy(this.explain(thrown, `read the events of ${this.name}`));
  }

  #onRemoved(): void {
    this.destroy(deviceRemovedError(this.name));
  }

  protected override async release(): Promise<void> {
    try {
      if (this.#padding !== 0) await native().release(this.#padding);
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
