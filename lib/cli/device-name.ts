import { listFolder } from '../core/sysfs';
import { UsageError } from './exit';
import { atMostOne } from './options';
import { suggest } from './suggest';

/** Those that the kernel has, whether or not they can be used. */
export function kernelDevices(sysfs = '/sys'): string[] {
  return listFolder(`${sysfs}/class/infiniband`);
}

/** The device that the operands name, if any. With no device at all, no name is a typo. */
export function chosenDevice(operands: string[]): string | undefined {
  const name = atMostOne(operands);
  const known = kernelDevices();
  if (name === undefined || known.length === 0 || known.includes(name)) return name;
  throw new UsageError(`There is no device '${name}'. ${suggest(name, known)}`);
}
