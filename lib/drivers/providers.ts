/** Faults of rdma-core's providers that only another release cures. */

/** The network drivers that irdma's devices show in sysfs. */
const IRDMA_PARENTS = ['ice', 'i40e'];
/** By major version, the first stable release with rdma-core's commit c8b3aca85. */
const IRDMA_FIXED_IN: Partial<Record<number, number>> = {
  37: 5,
  38: 4,
  39: 3,
  40: 2,
  41: 2,
  42: 2,
  43: 1,
};
const IRDMA_FIXED_FROM = 44;

/** Whether a send with immediate data arrives as a write, whose bytes `messages()` leaves out. */
export function misreportsImmediateSends(
  driver: string | undefined,
  [major, minor]: readonly number[],
): boolean {
  if (driver === undefined || !IRDMA_PARENTS.includes(driver)) return false;
  return major < IRDMA_FIXED_FROM && minor < (IRDMA_FIXED_IN[major] ?? Infinity);
}
