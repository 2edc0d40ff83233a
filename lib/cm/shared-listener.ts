/** This thread's part in a port that it shares with other threads. See native/shared_listener.h. */
import { isNativeError, type CmEvent, type NativeAddress } from '../binding';
import { errno, failedCall } from '../core/errors';
import { addressInfo, type AddressInfo } from '../core/ip';
import { native } from '../core/native';
import { Resource } from '../core/resource';
import { deviceRemovedError } from '../verbs';
import { CmId, type RequestSource } from './cm-id';
import { EventChannel } from './event-channel';

const REQUESTS_PER_WAKE = 64;

export class SharedPortMember extends Resource implements RequestSource {
  onRequest: (event: CmEvent, child: CmId) => void = (_, child) => child.destroy();
  localAddress!: AddressInfo;

  readonly #channel: EventChannel;
  #deviceWasRemoved = false;

  constructor() {
    const channel = EventChannel.current();
    super('shared port', [channel]);
    this.#channel = channel;
  }

  /** Opens the port, unless another thread already has. */
  async join(addresses: NativeAddress[]): Promise<void> {
    const addon = native();
    await this.serially(async () => {
      this.handle = await addon.joinSharedPort(JSON.stringify(addresses), addresses);
    });
    this.assertUsable();
    const { address, port } = addon.watchSharedPort(this.handle, () => this.#takeRequests());
    this.localAddress = addressInfo(address, port);
  }

  #takeRequests(): void {
    for (let count = 0; count < REQUESTS_PER_WAKE && this.isOpen; count++) {
      let offer;
      try {
        offer = native().takeSharedRequest(this.handle, this.#channel.handle);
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
      if (offer === undefined) return;
      const event = { ...offer, type: native().cmEvent.connectRequest, status: 0, id: this.handle };
      this.onRequest(event, new CmId(this.#channel, offer.child, 'request'));
    }
  }

  /** The requests that it has not taken go to the other members at once. */
  protected override async windDown(): Promise<void> {
    if (this.handle !== 0) native().unwatch(this.handle);
    await this.callsFinished;
  }

  protected override async release(): Promise<void> {
    await super.release();
    if (this.#deviceWasRemoved) await native().rescanDevices();
  }
}
