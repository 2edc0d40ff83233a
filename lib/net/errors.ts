/** Gives RDMA's failures the codes and shape that users of `node:net` already handle. */
import { constants } from 'node:os';
import { RdmaError, type RdmaErrorCode } from '..';

type Code = keyof typeof constants.errno;
type Call = 'connect' | 'listen' | 'accept' | 'read' | 'write';

const CODES: Partial<Record<RdmaErrorCode, Code>> = {
  ERR_RDMA_ADDRESS: 'EADDRNOTAVAIL',
  ERR_RDMA_ADDRESS_IN_USE: 'EADDRINUSE',
  ERR_RDMA_BUDGET: 'ENOBUFS',
  ERR_RDMA_MEMLOCK: 'ENOBUFS',
  ERR_RDMA_NO_DEVICE: 'ENODEV',
  ERR_RDMA_NO_ROUTE: 'EHOSTUNREACH',
  ERR_RDMA_PROTOCOL: 'EPROTO',
  ERR_RDMA_QP_CREATE: 'ENOBUFS',
  ERR_RDMA_REJECTED: 'ECONNREFUSED',
  ERR_RDMA_TIMEOUT: 'ETIMEDOUT',
};

/** These name the cause better than any RDMA code that comes with them. */
const ERRNOS_THAT_DECIDE: Code[] = ['EACCES', 'EMFILE', 'ENFILE'];

function codeFor(call: Call, cause: RdmaError): Code {
  const direct = ERRNOS_THAT_DECIDE.find((name) => constants.errno[name] === cause.errno);
  if (direct !== undefined) return direct;
  const known = CODES[cause.code];
  if (known !== undefined) return known;
  if (cause.code !== 'ERR_RDMA_SYSTEM') return call === 'listen' ? 'ENETDOWN' : 'ECONNRESET';
  const codes = Object.keys(constants.errno) as Code[];
  return codes.find((name) => constants.errno[name] === cause.errno) ?? 'EIO';
}

/** Errors that are not RDMA's pass through. */
export function streamError(
  syscall: Call,
  cause: Error,
  detail?: Code | { address: string; port: number },
): Error {
  if (!(cause instanceof RdmaError)) return cause;
  const code = typeof detail === 'string' ? detail : codeFor(syscall, cause);
  const target = typeof detail === 'object' ? detail : undefined;
  const where = target ? ` ${target.address}:${target.port}` : '';
  const error = new Error(`${syscall} ${code}${where}: ${cause.message}`, { cause });
  return Object.assign(error, { errno: -constants.errno[code], code, syscall }, target);
}
