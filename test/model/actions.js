/** What a program can do. Each action also notes what it entitles the library to do in return. */
const { setTimeout: sleep } = require('node:timers/promises');
const { DISTANT_MS, LARGE_MESSAGE } = require('./generate');
const { serialOf, SPOILED } = require('./payloads');

const LOCAL_BYTES = 1 << 17;
const TRANSFER = 64;
/** The ranges of one transfer, backwards so that they do not merge. */
const PIECES = [56, 48, 40, 32, 24, 16, 8, 0].flatMap((offset) => [offset, offset, 8]);
/** An exposed region has bytes to read, a counter, the target of bursts, then that of each write. */
const [READABLE, COUNTER, BURSTS, WRITABLE, EXPOSED_BYTES] = [0, 64, 128, 192, 1 << 15];
/** Receives beyond the reposted ones. It keeps a program within `maxRecvWr`. */
const MOST_RECEIVES = 16;
/** For the device to begin a message, while the event loop stands still. */
const HEAD_START_MS = 0.05;
const NEVER_NOTIFIED = new Int32Array(new SharedArrayBuffer(4));

/** A part of the local region that nothing else uses. */
function localSlice({ memory, conn }, length) {
  if (memory.localRegion === undefined || memory.localUsed + length > LOCAL_BYTES) {
    memory.localRegion = conn.pd.allocate(LOCAL_BYTES);
    memory.localUsed = 0;
  }
  memory.localUsed += length;
  return memory.localRegion.slice(memory.localUsed - length, length);
}

function localCopy(end, bytes) {
  const local = localSlice(end, bytes.length);
  bytes.copy(local.buffer);
  return local;
}

const windowTypes = ({ capabilities }) =>
  [1, 2].filter((type) => capabilities[`memoryWindowsType${type}`]);

function exposedRegion({ memory, conn, scenario }) {
  if (memory.exposedRegion === undefined) {
    const remoteAtomic = conn.capabilities.atomics;
    const windows = windowTypes(conn).length > 0;
    const access = { remoteRead: true, remoteWrite: true, remoteAtomic, windows };
    memory.exposedRegion = conn.pd.allocate(EXPOSED_BYTES, access);
    memory.readable = scenario.newPayload(TRANSFER);
    memory.readable.copy(memory.exposedRegion.buffer, READABLE);
    memory.remote = memory.exposedRegion.remote;
    memory.written = WRITABLE;
  }
  return memory.exposedRegion;
}

/** The peer's exposed region. Undefined while there is no peer. */
function remoteRegion({ peer, link }) {
  if (peer.conn === undefined) return undefined;
  exposedRegion(peer);
  link.usesRemoteMemory = true;
  return peer.memory.remote;
}

/**
 * Starts an operation by `call(options)`, or for the form 'post' by `post(id)`. Its memory is
 * spoiled as soon as it settles, which shows up a device that is not done with it.
 */
function start(end, { form, onSettled }, operation, { call, post, then }) {
  operation.afterClose = end.isClosing;
  operation.onSettled = (result, inCallback) => {
    const { outcome, local } = operation;
    if (outcome === 'done' && operation.fills) {
      operation.result = Buffer.from(local.buffer.subarray(0, result?.byteLength));
    } else operation.result = result;
    local?.buffer.fill(SPOILED);
    then?.(inCallback);
    if (outcome === 'flushed') end.fire('onFlush', inCallback);
    end.perform(onSettled, inCallback);
  };
  if (form === 'post') return end.ledger.posted(operation, post);
  if (form === 'signal') operation.signal = end.signal;
  end.ledger.promised(operation, () => call(operation.signal && { signal: operation.signal }));
}

function send(end, action, then) {
  const { conn, link, scenario, sentCounts } = end;
  const { form = 'buffer', size } = action;
  const overrun = scenario.overrunBy(end.peer);
  if (overrun.length > 0 && link.plan.avoidsOverruns) return then?.();
  const bytes = scenario.newPayload(size);
  const local = form === 'buffer' ? undefined : localCopy(end, bytes);
  const operation = { kind: 'send', bytes, serial: serialOf(bytes), local };
  end.sent.push(operation);
  for (const each of overrun) {
    each.mayOverrun = true;
    each.link.excuse();
  }
  start(end, action, operation, {
    call: (options) => conn.send(local ?? bytes, options),
    post: (id) => conn.qp.postSend(id, local, 0, size),
    then: () => {
      if (operation.outcome in sentCounts) sentCounts[operation.outcome]++;
      then?.();
    },
  });
  if (operation.mayBeFull) sentCounts.refused++;
}

function receive(end, form) {
  const { conn } = end;
  const local = localSlice(end, LARGE_MESSAGE);
  const operation = { kind: 'receive', local, fills: true };
  start(end, { form }, operation, {
    call: (options) => conn.recv(local, options),
    post: (id) => conn.qp.postRecv(id, local, 0, local.length),
    then: (inCallback) => {
      if (operation.outcome !== 'done') return;
      if (end.reposts) end.attempt(() => receive(end, form === 'post' ? form : 'slice'));
      end.onMessage(operation.id, operation.result, inCallback);
    },
  });
}

function write(end, action) {
  const { conn, peer } = end;
  const region = remoteRegion(end);
  if (region === undefined) return;
  const offset = (peer.memory.written += TRANSFER) - TRANSFER;
  const remote = region.slice(offset, TRANSFER);
  const bytes = end.scenario.newPayload(TRANSFER);
  const local = action.form === 'buffer' ? undefined : localCopy(end, bytes);
  start(
    end,
    action,
    { kind: 'write', bytes, offset, local },
    {
      call: (options) =>
        action.inRanges && local
          ? conn.writeMany(local, remote, PIECES, options)
          : conn.write(local ?? bytes, remote, options),
      post: (id) => conn.qp.postWrite(id, local, 0, TRANSFER, remote, 0),
    },
  );
}

function writeRepeatedly(end, { form, count, onSettled }) {
  const { conn } = end;
  const remote = remoteRegion(end)?.slice(BURSTS, TRANSFER);
  if (remote === undefined) return;
  const local = localSlice(end, TRANSFER);
  for (let i = 0; i < count; i++) {
    start(
      end,
      { form, onSettled: i === 1 ? onSettled : undefined },
      { kind: 'write' },
      {
        call: () => conn.write(local, remote),
        post: (id) => conn.qp.postWrite(id, local, 0, TRANSFER, remote, 0),
      },
    );
  }
}

function read(end, action, remote) {
  if (remote === undefined) return;
  const { conn, peer } = end;
  const local = localSlice(end, TRANSFER);
  start(
    end,
    action,
    { kind: 'read', expected: peer.memory.readable, local, fills: true },
    {
      call: (options) =>
        action.inRanges
          ? conn.readMany(local, remote, PIECES, options)
          : conn.read(local, remote, options),
      post: (id) => conn.qp.postRead(id, local, 0, TRANSFER, remote, READABLE),
    },
  );
}

function bind(end, action) {
  const { conn, memory } = end;
  const types = windowTypes(conn);
  if (types.length === 0 || memory.isLending) return;
  const slice = exposedRegion(end).slice(READABLE, TRANSFER);
  memory.window ??= conn.pd.createMemoryWindow({ type: types.length > 1 ? action.type : types[0] });
  memory.isLending = true;
  const operation = { kind: 'bind' };
  start(end, action, operation, {
    call: () => memory.window.bind(conn, slice, { remoteRead: true }),
    then: () => (memory.lent = operation.result),
  });
}

/** The resource that a target names, and the ends that close with it. */
function resolveTarget(end, target) {
  const { scenario, conn, memory } = end;
  const { shared, plan } = scenario;
  const sharing = (...kinds) => scenario.ends.filter((each) => kinds.includes(each.plan.shares));
  if (target in memory) return { resource: memory[target], ends: [] };
  if (target === 'listener') return { resource: scenario.listener, ends: [] };
  if (target === 'qp') return { resource: conn.qp, ends: [end] };
  if (target === 'srq' && end.usesSrq) return { resource: shared.srq, ends: sharing('srq') };
  if (target === 'cq' && end.plan.shares === 'cq') {
    const users = plan.sharing.srqOnSharedCq ? sharing('cq', 'srq') : sharing('cq');
    return { resource: shared.cq, ends: users };
  }
  if (target === 'cq') return { resource: conn.qp.sendCq, ends: [end] };
  if (target === 'pd' || target === 'context') {
    if (end.plan.shares === 'nothing') return { resource: conn.pd, ends: [end], isDomain: true };
    const resource = target === 'context' && plan.sharing.ownContext ? shared.context : shared.pd;
    return { resource, ends: sharing('pd', 'cq', 'srq'), isDomain: true };
  }
  return { resource: conn, ends: [end] };
}

/** Notes what follows from closing a target, and gives its resource. */
function noteClosing(end, target, { hasDeadline, withError }) {
  const { scenario, link, memory } = end;
  const { resource, ends, isDomain } = resolveTarget(end, target);
  if (target === 'listener') {
    scenario.isListening = false;
    for (const each of scenario.links) if (each.server.conn === undefined) each.excuse();
  } else if (target in memory) {
    link.isDisturbed = true;
    end.losesLocalRegion ||= target === 'localRegion';
    end.losesExposedRegion ||= target === 'exposedRegion';
    // Waiting for its work without a deadline is the one way to close memory that harms nothing.
    if (hasDeadline || target !== 'localRegion') link.excuse();
  }
  if (Object.values(scenario.shared).includes(resource)) scenario.isSrqClosing = true;
  for (const each of ends) {
    each.link.isDisturbed = true;
    each.isClosing = true;
    each.hasDeadline ||= hasDeadline;
    each.losesRegions ||= isDomain;
    if (withError || each.handshake !== 'done') each.link.excuse();
  }
  return resource;
}

function close(end, { target, timeout, signal: withSignal }) {
  const hasDeadline = timeout < DISTANT_MS;
  const resource = noteClosing(end, target, { hasDeadline });
  const signal = withSignal && end.signal;
  const closing = { name: `${end.name}: close() of its ${target}`, hasDeadline };
  if (withSignal) {
    // Aborting it destroys the resource, unless that has closed by then.
    const onAbort = () => {
      closing.hasDeadline = true;
      noteClosing(end, target, { hasDeadline: true, withError: true });
    };
    end.beforeAbort.push(onAbort);
  }
  end.scenario.watchClose(closing, resource.close({ timeout, signal }), signal);
}

function destroy(end, { target, error }) {
  const resource = noteClosing(end, target, { hasDeadline: true, withError: error });
  resource.destroy(error && new Error('destroyed by the program'));
  const name = `${end.name}: destroy() of its ${target}`;
  end.scenario.watchClose({ name, hasDeadline: true }, resource.closed);
}

function abort(end) {
  const { controller, ledger } = end;
  if (controller === undefined) return;
  end.controller = undefined;
  if ([...ledger.pending].some(({ signal }) => signal === controller.signal)) end.link.excuse();
  for (const note of end.beforeAbort.splice(0)) note();
  controller.abort();
}

function leave(end, { by, again }) {
  const { reader, scenario } = end;
  if (reader === undefined) return;
  end.reader = undefined;
  scenario.expectLeft(reader, `${end.name}: messages(), left by ${by},`);
  if (by === 'signal') reader.controller.abort();
  else if (by === 'return') scenario.spawn(reader.iterator.return());
  else reader.iterator.throw?.(new Error('left by the program')).catch(() => {});
  if (again) end.startReading();
}

/** Gives whether it did. */
function vanish({ conn, peer, link, scenario }) {
  if (conn?.state !== 'connected' || peer.handshake !== 'done') return false;
  link.excuse();
  link.hasVanished = true;
  scenario.simulator.silence(conn.qp.number);
  return true;
}

const ACTIONS = {
  send: (end, action) => send(end, action),
  write,
  read: (end, action) => read(end, action, remoteRegion(end)),
  bind,
  close,
  destroy,
  abort,
  leave,
  vanish,
  iterate: (end) => end.startReading(),
  leaveListener: (end) => end.scenario.replaceAcceptor(),

  burst(end, action) {
    if (action.of === 'write') return writeRepeatedly(end, action);
    const { form, count, onSettled } = action;
    for (let i = 0; i < count; i++) {
      send(end, { form, size: 4, onSettled: i === 1 ? onSettled : undefined });
    }
  },

  receive(end, { form }) {
    if (!end.hasPool && !end.usesSrq && end.ledger.pending.size < MOST_RECEIVES) receive(end, form);
  },

  fetchAdd(end, action) {
    const remote = end.conn.capabilities.atomics && remoteRegion(end)?.slice(COUNTER, 8);
    if (!remote) return;
    start(end, action, { kind: 'fetchAdd' }, { call: () => end.conn.fetchAdd(remote, 1n) });
  },

  readWindow(end, action) {
    const { lent } = end.peer.memory;
    if (lent !== undefined) end.link.usesRemoteMemory = true;
    read(end, action, lent);
  },

  revoke({ memory, link, scenario }) {
    if (memory.lent === undefined) return;
    link.excuse();
    memory.lent = undefined;
    scenario.spawn(memory.window.revoke().then(() => (memory.isLending = false)));
  },

  poll({ conn }) {
    conn.qp.flush();
    conn.qp.poll();
  },

  /** It vanishes while a message is on its way, and the peer then gives the connection up. */
  cutMessage(end) {
    const { peer, scenario } = end;
    send(end, { size: (peer.usesSrq && scenario.plan.sharing.pool.size) || LARGE_MESSAGE });
    end.conn.qp.flush();
    Atomics.wait(NEVER_NOTIFIED, 0, 0, HEAD_START_MS);
    if (vanish(end)) scenario.spawn(sleep(2).then(() => destroy(peer, { target: 'connection' })));
  },
};

module.exports = { ACTIONS, receive, send };
