import { ignore } from '../../core/errors';
import { native } from '../../core/native';
import type { Summary } from '../../core/summary';
import { NEVER } from '../../core/waiting';
import type * as api from '../api';
import type { Path } from '../api';
import { requireCapability } from '../device/capabilities';
import { nativePath, noRouteError } from '../device/path';
import type { ProtectionDomain } from '../protection-domain';
import { HeldResource } from '../memory/held-resource';

export class AddressHandle extends HeldResource implements api.AddressHandle {
  readonly path: Readonly<Path>;
  readonly #ready: Promise<void>;

  constructor(pd: ProtectionDomain, port: number, path: Path) {
    requireCapability(pd.context, 'unreliable');
    const vector = nativePath(pd.context.queryPort(port), path);
    super('address handle', pd);
    this.path = Object.freeze(path);
    this.#ready = this.serially(async () => {
      try {
        this.handle = await native().createAddressHandle(pd.handle, vector);
      } catch (thrown) {
        const error =
          noRouteError(thrown, path) ?? this.explain(thrown, 'create an address handle');
        this.startClosing(NEVER);
        throw error;
      }
    });
    this.#ready.catch(ignore);
  }

  override toJSON(): Summary {
    return { ...super.toJSON(), gid: this.path.gid, lid: this.path.lid };
  }

  /** Rejects if it could not be made, and the handle is then closed. */
  get ready(): Promise<void> {
    return this.#ready;
  }
}

const CACHED_PATHS = 1024;

/** The address handles that a queue pair makes for itself. The least recently used are closed. */
export class AddressCache {
  readonly #handles = new Map<string, AddressHandle>();
  readonly #closing = new Set<AddressHandle>();

  constructor(
    private readonly pd: ProtectionDomain,
    private readonly port: number,
  ) {}

  get(path: Path): AddressHandle {
    const key = JSON.stringify(path);
    let handle = this.#handles.get(key);
    if (!handle?.isOpen) handle = new AddressHandle(this.pd, this.port, path);
    this.#handles.delete(key);
    this.#handles.set(key, handle);
    if (this.#handles.size > CACHED_PATHS) {
      const [[oldestKey, oldest]] = this.#handles;
      this.#handles.delete(oldestKey);
      this.#closing.add(oldest);
      oldest.startClosing(NEVER);
      void oldest.closed.then(() => this.#closing.delete(oldest));
    }
    return handle;
  }

  async close(): Promise<void> {
    await Promise.all(
      [...this.#handles.values(), ...this.#closing].map((handle) => handle.close()),
    );
  }
}
