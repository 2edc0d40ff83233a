/** The model: what the library still owes a scenario, and what must be true when it is over. */
const { getEventListeners } = require('node:events');
const { isSpoiled } = require('./payloads');

const isReceive = ({ kind }) => kind === 'receive';
const isLost = ({ outcome }) => outcome === 'flushed' || outcome === 'failed';
const list = ([{ kind, id }, ...more]) => `${kind} ${id} and ${more.length} more`;
const show = (error) => (error === undefined ? 'no error' : `${error.code}: ${error.message}`);

/** Whether its reader gets to each message that arrives. An echo first waits for its reply. */
function readsOn(end) {
  if (end.hasPool) return end.reader !== undefined && (!end.echoes || makesRoom(end.peer));
  if (end.usesSrq) return !end.scenario.isSrqClosing;
  return end.reposts && !end.isClosing && !end.losesLocalRegion;
}

/** Whether a message to this end is sure to find a receive. */
function makesRoom(end) {
  if (!end.hasPool) return readsOn(end);
  if (!end.usesSrq) return end.isClosing || readsOn(end);
  // Half a message holds a buffer for as long as its connection is open.
  return !end.scenario.ends.some((each) => each.usesSrq && each.link.hasVanished && !each.isClosed);
}

function* debtsOf(end) {
  const { peer, link, ledger } = end;
  if (end.handshake === 'pending') yield ['handshake', 'its handshake has not ended'];
  else if (end.isRunning) yield ['progress', 'its programs have not ended'];
  if (end.conn === undefined) return;
  const pending = [...ledger.pending];
  const sending = pending.filter((operation) => !isReceive(operation));
  if (end.isClosed) {
    if (pending.length > 0) yield ['settles once', `it has closed, and ${list(pending)} wait`];
    if (end.reader !== undefined) yield ['iterator', 'it has closed, and messages() goes on'];
    return;
  }
  if (end.hasDeadline) return yield ['deadline', 'it is not closed after its deadline'];
  if (end.handshake === 'failed') return yield ['closing', 'it outlives its failed handshake'];
  if (end.isClosing && sending.length === 0) return yield ['closing', 'close() waits for nothing'];
  const aborted = pending.filter(({ signal }) => signal?.aborted);
  if (aborted.length > 0) yield ['abort', `${list(aborted)} still wait`];
  if (link.hasVanished || end.handshake !== 'done') return;
  if (peer.isClosed) return yield ['closing', 'it outlives its peer'];
  if (sending.length > 0 && (makesRoom(peer) || sending.every(({ kind }) => kind !== 'send'))) {
    const isDraining = end.isClosing || peer.isClosing;
    const rule = isDraining ? 'drain' : peer.usesSrq ? 'shared receives' : 'progress';
    yield [rule, `nothing should hold up ${list(sending)}`];
  }
  if (readsOn(end) && end.received.length < peer.sentCounts.done) {
    yield ['message', `it has read ${end.received.length} of ${peer.sentCounts.done} messages`];
  }
}

/** What must happen without any further call, as `[rule, text]`. Most callers take only one. */
function* debts(scenario) {
  for (const { name, hasDeadline } of scenario.closes) {
    if (hasDeadline) yield ['deadline', `${name} has not ended`];
  }
  for (const end of scenario.ends) {
    for (const [rule, text] of debtsOf(end)) yield [rule, `${end.name}: ${text}`];
  }
  if (scenario.exceptions.size > 0) yield ['callback', 'an exception was swallowed'];
}

/** A connection that nobody has touched is as good as new, whatever its neighbours did. */
function checkUnharmed({ isDisturbed, client, server }) {
  if (isDisturbed) return;
  for (const end of [client, server]) {
    if (end.conn?.state !== 'connected') {
      end.report('harmed', `it is ${end.conn?.state}, with ${show(end.failure)}`);
    }
    const unlucky = end.ledger.operations.find(
      ({ outcome, mayBeFull }) => outcome !== undefined && outcome !== 'done' && !mayBeFull,
    );
    if (unlucky) end.report('harmed', `${unlucky.kind} ${unlucky.id} was ${unlucky.outcome}`);
  }
}

/** Whether something was done that may end the connection with a failure of any kind. */
function mayFail(end) {
  const { link, peer } = end;
  const losesMemory = (each) =>
    each.losesRegions && (link.usesRemoteMemory || (each.hasDeadline && !each.hasPool));
  return link.mayFail || losesMemory(end) || losesMemory(peer);
}

/** iWARP does not say whose message found a shared pool empty, so any that ends may be told so. */
function sharesAnOverrun({ usesSrq, failure, scenario }) {
  const wasOverrun = scenario.ends.some((each) => each.usesSrq && each.mayOverrun);
  return scenario.isIwarp && usesSrq && wasOverrun && failure.code === 'ERR_RDMA_QUEUE_FULL';
}

function checkOperations(end) {
  const { peer, scenario } = end;
  let counter = -1n;
  for (const operation of end.ledger.operations) {
    const { kind, id, outcome, local, result } = operation;
    const fault = (rule, text) => end.report(rule, `${kind} ${id} ${text}`);
    if (operation.afterClose && outcome !== 'refused') fault('closing', 'was taken after close()');
    if (local && !operation.mayBeFull && !isSpoiled(local.buffer)) {
      fault('memory', 'had its memory written after it had settled');
    }
    if (outcome !== 'done') continue;
    if (kind === 'read' && !result.equals(operation.expected)) fault('data', 'gave other bytes');
    if (kind === 'fetchAdd') {
      if (result <= counter) fault('data', `gave ${result} after ${counter}`);
      counter = result;
    }
    // On iWARP a write completes before it has arrived.
    if (kind === 'write' && operation.bytes && !scenario.isIwarp) {
      const { offset, bytes } = operation;
      const written = peer.memory.exposedRegion.buffer.subarray(offset, offset + bytes.length);
      if (!written.equals(bytes)) fault('data', 'did not arrive');
    }
  }
  const { outstandingSends, outstandingReceives } = end.conn.stats();
  if (outstandingSends !== 0 || outstandingReceives !== 0) {
    end.report('settles once', `stats() has ${outstandingSends} and ${outstandingReceives} left`);
  }
}

function checkClosed(end) {
  const { peer, failure } = end;
  const lost = end.ledger.operations.filter((each) => isLost(each) && !isReceive(each));
  if (lost.length > 0) {
    const what = `${lost[0].kind} ${lost[0].id} was ${lost[0].outcome}`;
    if (failure === undefined) end.report('silent loss', `${what}, and closed gave no error`);
    else if (!mayFail(end) && !end.hasDeadline && !peer.isClosing) {
      end.report('drain', `${what} for no reason, with ${show(failure)}`);
    }
    const stranger = lost.find(({ outcome, error }) => {
      return outcome === 'flushed' && error !== undefined && error.cause !== failure;
    });
    if (failure !== undefined && stranger !== undefined) {
      end.report('cause', `${show(stranger.error.cause)}, but closed gave ${show(failure)}`);
    }
  } else if (failure !== undefined && !mayFail(end) && !sharesAnOverrun(end)) {
    end.report('false failure', `nothing was lost, and closed gave ${show(failure)}`);
  }
  for (const error of end.endings) {
    // The program's own error can come after the last message, while the teardown goes on.
    const mayBeQuiet = [undefined, 'ABORT_ERR', 'ERR_RDMA_CLOSED'].includes(failure?.code);
    if (error === failure || (error === undefined && mayBeQuiet)) continue;
    end.report('iterator', `messages() ended with ${show(error)}, closed with ${show(failure)}`);
  }
}

/** An aborted receive may have taken a message, and then the failure of its connection says so. */
const abortedReceive = ({ ledger }) =>
  ledger.operations.some((each) => isReceive(each) && each.outcome === 'aborted');

/** Whether a message may go unread although its send succeeded. */
function mayMiss(end) {
  const { peer, failure, link, scenario } = end;
  if (end.conn === undefined) return true;
  if (end.usesSrq && end.mayOverrun && failure?.code === 'ERR_RDMA_QUEUE_FULL') return true;
  if (abortedReceive(end)) return true;
  if (!scenario.isIwarp) return false;
  // There a send succeeds before it has arrived, and the caller's own receives show no overrun.
  const isSilent = (each) => each.mayOverrun && !each.hasPool;
  const isReported = failure !== undefined || peer.failure !== undefined;
  const wasCut = end.isClosing || peer.hasDeadline || link.hasVanished;
  // A write to a closed region succeeds too, and siw then ends the connection without a reason.
  const mayBeRefused = end.losesExposedRegion && link.usesRemoteMemory;
  return isReported || wasCut || mayBeRefused || isSilent(end) || isSilent(peer);
}

function checkMessages(end) {
  const received = end.received.toSorted((a, b) => a.order - b.order);
  let next = 0;
  for (const { id, serial, bytes, outcome } of end.peer.sent) {
    if (received[next]?.serial === serial) {
      if (outcome === 'refused') end.report('message', `it read send ${id}, which was refused`);
      if (!received[next++].bytes.equals(bytes)) end.report('data', `send ${id} was damaged`);
    } else if (outcome === 'refused' || outcome === 'aborted') {
      continue;
    } else if (next < received.length) {
      if (!abortedReceive(end)) return end.report('message', `it skipped the peer's send ${id}`);
    } else if (outcome === 'done' && !mayMiss(end)) {
      return end.report('message', `the peer's send ${id} succeeded, and was lost in silence`);
    }
  }
  if (next < received.length) end.report('message', 'it read what was not sent, or read it twice');
}

/** For when everything has closed, and every message has been read. */
function checkOutcome(scenario) {
  for (const end of scenario.ends) {
    if (end.conn === undefined) continue;
    checkOperations(end);
    checkClosed(end);
    checkMessages(end);
  }
  for (const { signal } of scenario.controllers) {
    const own = scenario.ends.some(({ controller }) => controller?.signal === signal) ? 1 : 0;
    const left = getEventListeners(signal, 'abort').length - own;
    if (left > 0) scenario.report('leak', `a signal keeps ${left} abort listeners`);
  }
}

module.exports = { checkOutcome, checkUnharmed, debts };
