import type { Addon, CmEvent, Handle, NativeAddress, NativeHandshake } from '../binding';
import { ignore, type RdmaErrorCode } from '../core/errors';
import { addressInfo, type AddressInfo } from '../core/ip';
import { native } from '../core/native';
import { clearInterval, setInterval } from '../core/realm';
import { Resource } from '../core/resource';
import { Deferred } from '../core/waiting';
import { destroyContextsOn, deviceRemovedError } from '../verbs';
import type { PortShare } from './port-share';

/** What the peer is owed when the id goes: a rejection, or a disconnection. */
type Stage = 'idle' | 'request' | 'handshake' | 'established' | 'ended';

export interface BoundPort {
  /** Undefined for a wildcard, and before an address is bound. */
  device: string | undefined;
  port: number;
}

export interface IdDescription extends BoundPort {
  local: AddressInfo;
  remote: AddressInfo;
}

/** All that is done to the id of a request, which in a cluster is in another process. */
export type IdCalls = Pick<
  Addon,
  | 'describeCmId'
  | 'transition'
  | 'accept'
  | 'reject'
  | 'notifyEstablished'
  | 'disconnect'
  | 'interruptConnect'
  | 'release'
>;

/** The event channel, which finds its ids by their handles. */
type Channel = Resource & { readonly ids: Map<Handle, CmId>; readonly calls: IdCalls };

/** Where a listener's requests come from. */
export interface RequestSource extends Resource {
  readonly localAddress: AddressInfo;
  onRequest: (event: CmEvent, child: CmId) => void;
  /** Only a port that threads or workers share has this. */
  readonly share?: PortShare;
}

/** One that this process binds. */
export interface BoundSource extends RequestSource {
  readonly boundPort: BoundPort;
  /** The bond that has its address has failed over. */
  onAddressChange: () => void;
  /** Rejects with the native error. */
  listen(address: NativeAddress): Promise<void>;
  /** Gives up the address and the device, and stays open to listen again. */
  stopListening(): Promise<void>;
}

/** How long a failure waits for its teardown, which a silent iWARP peer can hold up for 10 s. */
export const TEARDOWN_WAIT_MS = 500;

const NO_ADDRESS = { address: '0.0.0.0', port: 0 };
const INTERRUPT_INTERVAL_MS = 20;

/** An `rdma_cm_id`. Its blocking calls run one after another, on the addon's threads. */
export class CmId extends Resource implements BoundSource {
  onEvent: (event: CmEvent) => void = ignore;
  onRequest: (event: CmEvent, child: CmId) => void = (_, child) => child.destroy();
  onAddressChange: () => void = ignore;
  /** Called if the id begins to close, for whatever reason. */
  onClosing: () => void = ignore;
  /** Sent along if it closes as an unanswered request. */
  rejectionData: Uint8Array = new Uint8Array(0);
  /** For listening. */
  typeOfService: number | undefined;

  readonly #channel: Channel;
  #deviceWasRemoved = false;

  constructor(
    channel: Channel,
    handle: Handle,
    public stage: Stage = 'idle',
  ) {
    super('connection identifier', [channel]);
    this.#channel = channel;
    this.handle = handle;
    channel.ids.set(handle, this);
  }

  get calls(): IdCalls {
    return this.#channel.calls;
  }

  describe(): IdDescription {
    const {
      device,
      port,
      local = NO_ADDRESS,
      remote = NO_ADDRESS,
    } = this.call('read the addresses', () => this.calls.describeCmId(this.handle));
    return {
      device,
      port,
      local: addressInfo(local.address, local.port),
      remote: addressInfo(remote.address, remote.port),
    };
  }

  get localAddress(): AddressInfo {
    return this.describe().local;
  }

  get boundPort(): BoundPort {
    return this.describe();
  }

  listen(address: NativeAddress): Promise<void> {
    return this.serially(async () => {
      this.assertUsable();
      if (this.typeOfService !== undefined)
        native().setTypeOfService(this.handle, this.typeOfService);
      await native().listen(this.handle, address);
    });
  }

  /** The kernel binds an id only once, so a new one takes its place. */
  stopListening(): Promise<void> {
    return this.serially(async () => {
      this.assertUsable();
      const { ids, handle: channel } = this.#channel;
      const former = this.handle;
      this.handle = native().createCmId(channel, false);
      ids.set(this.handle, this).delete(former);
      await native().release(former);
    });
  }

  /** Runs a native call after the earlier ones, unless the id has closed by then. */
  run(
    action: string,
    nativeCall: (handle: Handle) => Promise<void>,
    code?: RdmaErrorCode,
  ): Promise<void> {
    return this.serially(async () => {
      if (!this.isOpen) throw this.failure ?? this.closedError();
      try {
        await nativeCall(this.handle);
      } catch (thrown) {
        throw this.explain(thrown, action, code);
      }
    });
  }

  /** Starts something with `begin`, and waits for the event that answers it. */
  async exchange(begin: () => Promise<void> | void): Promise<CmEvent> {
    const answer = new Deferred<CmEvent>();
    this.onEvent = answer.resolve;
    this.onClosing = () => answer.reject(this.failure ?? this.closedError());
    answer.promise.catch(ignore);
    await begin();
    return answer.promise;
  }

  deliver(event: CmEvent, child: CmId | undefined): void {
    const { addressChange, deviceRemoval } = native().cmEvent;
    if (child !== undefined) this.onRequest(event, child);
    else if (event.type === addressChange) this.onAddressChange();
    else if (event.type !== deviceRemoval) this.onEvent(event);
  }

  onDeviceRemoval(): void {
    const device = this.calls.describeCmId(this.handle).device ?? 'in use';
    const error = deviceRemovedError(device);
    this.#deviceWasRemoved = true;
    this.destroy(error);
    destroyContextsOn(device, error);
  }

  /** Tells the peer that this side is leaving. It cannot fail: the id's release says so too. */
  async rejectOrDisconnect(): Promise<void> {
    const { stage, handle, calls } = this;
    this.stage = 'ended';
    if (stage === 'request') {
      const reply: NativeHandshake = { privateData: this.rejectionData };
      await this.serially(() => calls.reject(handle, reply)).catch(ignore);
    } else if (stage === 'established') {
      await this.serially(() => calls.disconnect(handle)).catch(ignore);
    }
  }

  protected override async windDown(): Promise<void> {
    this.onClosing();
    await super.windDown();
    await this.rejectOrDisconnect();
    // Repeated, because a signal that arrives just before the system call is lost.
    const interrupter = setInterval(() => this.#interruptConnect(), INTERRUPT_INTERVAL_MS);
    await this.callsFinished;
    clearInterval(interrupter);
  }

  #interruptConnect(): void {
    if (!this.isStale()) this.calls.interruptConnect(this.handle);
  }

  protected override async release(): Promise<void> {
    const { handle } = this;
    this.#channel.ids.delete(handle);
    this.handle = 0;
    await this.calls.release(handle);
    if (this.#deviceWasRemoved) await native().rescanDevices();
  }
}
