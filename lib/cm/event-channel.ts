import { type CmEvent, type Handle } from '../binding';
import { failedCall, errno, systemError } from '../core/errors';
import { native } from '../core/native';
import { diagnoseConnectionManager } from '../drivers/no-device';
import { destroyStaleResources, Resource } from '../core/resource';
import { CmId, type IdCalls } from './cm-id';

const EVENTS_PER_WAKE = 64;

let current: EventChannel | undefined;

/** The one descriptor on which all of a thread's ids report. It closes with the last of them. */
export class EventChannel extends Resource {
  readonly ids = new Map<Handle, CmId>();

  get calls(): IdCalls {
    return native();
  }

  static current(): EventChannel {
    if (current?.isOpen && current.isStale()) destroyStaleResources();
    return current?.isOpen ? current : (current = new EventChannel());
  }

  static newId(datagrams = false): CmId {
    const channel = EventChannel.current();
    try {
      return new CmId(channel, native().createCmId(channel.handle, datagrams));
    } catch (thrown) {
      void channel.closeIfUnused();
      throw channel.explain(thrown, 'create a connection identifier');
    }
  }

  private constructor() {
    const addon = native();
    super('connection manager', []);
    this.closeWhenUnused();
    try {
      this.handle = addon.createEventChannel((failed) => {
        if (failed) this.#fail(failedCall('poll', errno.EIO));
        else this.#readEvents();
      });
    } catch (thrown) {
      this.destroy();
      throw diagnoseConnectionManager() ?? systemError(thrown, 'open the connection manager');
    }
  }

  #readEvents(): void {
    for (let count = 0; count < EVENTS_PER_WAKE && this.handle !== 0; count++) {
      let event: CmEvent | undefined;
      try {
        event = native().readCmEvent(this.handle);
      } catch (thrown) {
        return this.#fail(thrown);
      }
      if (event === undefined) return;
      const child = event.child === 0 ? undefined : new CmId(this, event.child, 'request');
      const id = this.ids.get(event.id);
      if (id?.isOpen) id.deliver(event, child);
      else child?.destroy();
      if (event.type === native().cmEvent.deviceRemoval) id?.onDeviceRemoval();
    }
  }

  /** A channel that cannot be read stays readable, so it is no longer watched from now on. */
  #fail(thrown: unknown): void {
    native().unwatch(this.handle);
    this.destroy(this.explain(thrown, 'read connection events'));
  }
}
