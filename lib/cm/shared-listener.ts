/** This thread's part in a port that it shares with other threads. See native/shared_listener.h. */
import { isNativeError, type CmEvent, type NativeAddress } from '../binding';
import { errno, failedCall, ignore } from '../core/errors';
import { addressInfo, type AddressInfo } from '../core/ip';
import { native } from '../core/native';
import { Resource } from '../core/resource';
import { deviceRemovedError } from '../verbs';
import { type BoundPort, CmId, type BoundSource } from './cm-id';
import { EventChannel } from './event-channel';
import { PortShare } from './port-share';

const REQUESTS_PER_WAKE = 64;

export class SharedPortMember extends Resource implements BoundSource {
  onRequest: (event: CmEvent, child: CmId) => void = (_, child) => child.destroy();
  onAddressChange: () => void = ignore;
  localAddress!: AddressInfo;
  readonly share = new PortShare(
    () => this.#isWatching && this.#takeRequests(),
    () => this.#unwatch(),
  );

  readonly #channel: EventChannel;
  #deviceWasRemoved = false;
  #addressChanges = 0;
  #isWatching = false;

  constructor(private readonly typeOfService = -1) {
    const channel = EventChannel.current();
    super('shared port', [channel]);
    this.#channel = channel;
  }

  get boundPort(): BoundPort {
    if (this.handle === 0) return { device: undefined, port: 0 };
    const { device, port } = native().describeSharedPort(this.handle);
    return { device, port };
  }

  /** Opens the port, unless another thread already has. */
  async listen(...addresses: NativeAddress[]): Promise<void> {
    const addon = native();
    const key = JSON.stringify(addresses, ['address', 'port']);
    await this.serially(async () => {
      this.assertUsable();
      this.handle = await addon.joinSharedPort(key, addresses, this.typeOfService);
    });
    this.assertUsable();
    const { address, port } = addon.watchSharedPort(this.handle, () => this.#takeRequests());
    this.#isWatching = true;
    this.localAddress = addressInfo(address, port);
    this.#addressChanges = 0;
    this.#noticeAddressChange();
  }

  stopListening(): Promise<void> {
    this.#isWatching = false;
    return this.serially(() => super.release());
  }

  #noticeAddressChange(): void {
    const { addressChanges } = native().describeSharedPort(this.handle);
    if (addressChanges === this.#addressChanges) return;
    this.#addressChanges = addressChanges;
    this.onAddressChange();
  }

  #takeRequests(): void {
    for (let count = 0; count < REQUESTS_PER_WAKE && this.isOpen && this.#isWatching; count++) {
      let offer;
      try {
        offer = native().takeSharedRequest(this.handle, this.#channel.handle, this.share.isFull());
      } catch (thrown) {
        this.#deviceWasRemoved = isNativeError(thrown) && thrown.errno === errno.ENODEV;
        if (this.#deviceWasRemoved)
          return this.destroy(deviceRemovedError(`of ${this.localAddress.address}`));
        const stale = isNativeError(thrown) && thrown.errno === errno.EACCES;
        return this.destroy(
          this.explain(
            stale ? failedCall('rdma_get_cm_event', errno.ESTALE) : thrown,
            'read connection requests',
          ),
        );
      }
      if (offer === undefined) return this.#noticeAddressChange();
      const event = { ...offer, type: native().cmEvent.connectRequest, status: 0, id: this.handle };
      this.onRequest(event, new CmId(this.#channel, offer.child, 'request'));
    }
  }

  /** The requests that it has not taken go to the other members at once. */
  #unwatch(): void {
    this.#isWatching = false;
    if (this.handle !== 0) native().unwatch(this.handle);
  }

  protected override async windDown(): Promise<void> {
    this.share.leave();
    // A failover may have made it listen again since it left.
    this.#unwatch();
    await this.callsFinished;
  }

  protected override async release(): Promise<void> {
    await super.release();
    if (this.#deviceWasRemoved) await native().rescanDevices();
  }
}
