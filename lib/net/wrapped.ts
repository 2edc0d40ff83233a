/**
 * `node:tls` and `node:http2` wrap any stream that is not their own in a handle, which has no
 * addresses and no controls. They call those on it if they are there, so this puts them there.
 */
import { executionAsyncResource } from 'node:async_hooks';
import { constants } from 'node:os';
import type { AddressInfo } from '..';

export interface Wrapped {
  ref(): unknown;
  unref(): unknown;
  setNoDelay(noDelay: boolean): unknown;
  setKeepAlive(enable: boolean, delay: number): unknown;
}

type Addresses = () => { local: AddressInfo; remote: AddressInfo } | undefined;

/** Node hands out no reference to the handle, but starts the stream from within a call of it. */
export function completeWrapper(socket: Wrapped, addresses: Addresses): void {
  const handle = executionAsyncResource() as Record<symbol, { stream?: unknown } | undefined>;
  const owners = Object.getOwnPropertySymbols(handle).map((key) => handle[key]);
  if (!('isStreamBase' in handle) || !owners.some((owner) => owner?.stream === socket)) return;
  const describe = (end: 'local' | 'remote') => (result: object) => {
    const address = addresses()?.[end];
    Object.assign(result, address);
    return address === undefined ? -constants.errno.ENOTCONN : 0;
  };
  Object.assign(handle, {
    getsockname: describe('local'),
    getpeername: describe('remote'),
    ref: () => void socket.ref(),
    unref: () => void socket.unref(),
    setNoDelay: (noDelay: boolean) => (socket.setNoDelay(noDelay), 0),
    setKeepAlive: (enable: boolean, seconds: number) => (
      socket.setKeepAlive(enable, seconds * 1000),
      0
    ),
  });
}
