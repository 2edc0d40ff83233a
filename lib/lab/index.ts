export type { Fabric } from './fabric';
export type { Accelerator, KernelSeries, LabOptions } from './options';
export { runInLab } from './run';
