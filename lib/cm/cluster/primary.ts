import type { Socket } from 'node:net';
import type { Handle, NativeHandshake } from '../../binding';
import { errno, failedCall, ignore } from '../../core/errors';
import type { AddressInfo } from '../../core/ip';
import { native } from '../../core/native';
import type { CmId } from '../cm-id';
import { ClusterListener, type Member, type Request } from './cluster-listener';
import { type Binding, type Call, type Calls, converse, type Notice, packError } from './messages';

type Answers = {
  [Name in keyof Calls]: (
    ...args: Parameters<Calls[Name]>
  ) => Promise<ReturnType<Calls[Name]>> | ReturnType<Calls[Name]>;
};

interface Source extends Member {
  listener?: ClusterListener;
  /** The request that the worker has not yet answered, and its number. */
  offered?: [number, Request];
}

/** The primary's side of one worker: its listeners, and the ids of its connections. */
export class ServedWorker implements Answers {
  readonly #send: (notice: Notice) => void;
  readonly #sources = new Map<number, Source>();
  readonly #ids = new Map<number, CmId>();
  #lastNumber = 0;
  #hasEnded = false;

  constructor(socket: Socket) {
    this.#send = converse<Notice, Call>(socket, (call) => void this.#serve(call));
    socket.on('close', () => this.#onEnded());
  }

  async listen(number: number, where: Binding, index: number): Promise<AddressInfo> {
    const source: Source = {
      offer: (request, isLastResort) => this.#offer(number, source, request, isLastResort),
      onFailure: (error) =>
        this.#send({ type: 'sourceFailed', source: number, error: packError(error) }),
    };
    source.listener = await ClusterListener.join(source, where, index);
    this.#sources.set(number, source);
    if (this.#hasEnded) await this.leave(number);
    return source.listener.address;
  }

  async leave(number: number): Promise<void> {
    const source = this.#sources.get(number);
    this.#sources.delete(number);
    if (source === undefined) return;
    const left = source.listener!.leave(source);
    this.#withdrawOffer(source);
    await left;
  }

  askForMore(number: number, taken?: number): void {
    const source = this.#sources.get(number);
    // A worker's news that it has room can cross an offer, which it will answer too.
    if (source === undefined || source.offered?.[0] !== taken) return;
    source.offered = undefined;
    source.listener!.onFree(source);
  }

  decline(number: number, makesClientsWait: boolean): void {
    const source = this.#sources.get(number);
    if (source === undefined) return;
    source.listener!.onFull(source, makesClientsWait);
    this.#withdrawOffer(source);
  }

  planTransition(number: number, state: number): Promise<Buffer> {
    return this.#run(number, 'rdma_init_qp_attr', (handle) =>
      native().planTransition(handle, state),
    );
  }

  accept(number: number, handshake: NativeHandshake): Promise<void> {
    return this.#run(number, 'rdma_accept', (handle, id) => {
      id.stage = 'handshake';
      return native().accept(handle, handshake);
    });
  }

  reject(number: number, handshake: NativeHandshake): Promise<void> {
    return this.#run(number, 'rdma_reject', (handle, id) => {
      id.stage = 'ended';
      return native().reject(handle, handshake);
    });
  }

  notifyEstablished(number: number): Promise<void> {
    return this.#run(number, 'rdma_notify', (handle) => native().notifyEstablished(handle));
  }

  disconnect(number: number): Promise<void> {
    return this.#run(number, 'rdma_disconnect', (handle, id) => {
      id.stage = 'ended';
      return native().disconnect(handle);
    });
  }

  async release(number: number): Promise<void> {
    await this.#forget(number)?.close();
  }

  async #serve({ sequence, name, args }: Call): Promise<void> {
    try {
      const value = await (this[name] as (...args: unknown[]) => unknown)(...args);
      this.#send({ type: 'result', sequence, value });
    } catch (error) {
      this.#send({ type: 'result', sequence, error: packError(error as Error) });
    }
  }

  /** Rejects with the native error, for which the worker writes the message. */
  async #run<T>(
    number: number,
    syscall: string,
    call: (handle: Handle, id: CmId) => Promise<T>,
  ): Promise<T> {
    const id = this.#ids.get(number);
    if (!id?.isOpen) throw failedCall(syscall, errno.ECONNRESET);
    return id.serially(() => {
      // A dead worker's queue pair number may by now be that of another worker's queue pair.
      if (this.#hasEnded) throw failedCall(syscall, errno.ECONNRESET);
      return call(id.handle, id);
    });
  }

  #offer(sourceNumber: number, source: Source, request: Request, isLastResort: boolean): void {
    const { id, event } = request;
    const number = ++this.#lastNumber;
    source.offered = [number, request];
    this.#ids.set(number, id);
    id.onEvent = (event) => {
      if (event.type === native().cmEvent.established && id.stage === 'handshake')
        id.stage = 'established';
      this.#send({ type: 'event', id: number, event });
    };
    id.onClosing = () =>
      this.#send({
        type: 'idFailed',
        id: number,
        error: packError(id.failure ?? id.closedError()),
      });
    const description = native().describeCmId(id.handle);
    this.#send({
      type: 'offer',
      source: sourceNumber,
      id: number,
      event,
      description,
      isLastResort,
    });
  }

  #withdrawOffer(source: Source): void {
    if (source.offered === undefined) return;
    const [number, request] = source.offered;
    source.offered = undefined;
    this.#forget(number);
    source.listener!.giveBack(request);
  }

  #forget(number: number): CmId | undefined {
    const id = this.#ids.get(number);
    this.#ids.delete(number);
    if (id !== undefined) id.onEvent = id.onClosing = ignore;
    return id;
  }

  /** The worker's queue pairs have gone with the worker. Destroying their ids tells the peers. */
  #onEnded(): void {
    this.#hasEnded = true;
    for (const number of this.#sources.keys()) void this.leave(number);
    for (const number of this.#ids.keys()) this.#forget(number)!.destroy();
  }
}
