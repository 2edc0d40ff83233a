import { readText } from '../core/sysfs';

/**
 * The major version of the rdma-core that this process has loaded, which only the name of its
 * library gives, as in `libibverbs.so.1.14.44.0`. Undefined if the name has none.
 */
export function rdmaCoreVersion(): number | undefined {
  const found = /\/libibverbs\.so\.1\.\d+\.(\d+)/.exec(readText('/proc/self/maps') ?? '');
  return found === null ? undefined : Number(found[1]);
}
