/** The simulator's own functions, from native/simulator/controls.cc. */
import { createRequire } from 'node:module';
import { RdmaError } from '../core/errors';

/** @internal */
interface Controls {
  configure(settings: object): void;
  reseed(seed: number): void;
  reset(): void;
  failNext(call: string, errno: number, skip: number): void;
  silence(qpNumber: number, on: boolean): boolean;
  silencePort(port: number, on: boolean): void;
  objects(): Record<string, number>;
  takeViolations(): string[];
}

/** Says whether this process runs on the simulated devices. */
export function isSimulated(): boolean {
  const { RDMA_SIMULATOR, LD_PRELOAD = '' } = process.env;
  return !!RDMA_SIMULATOR && LD_PRELOAD.includes(RDMA_SIMULATOR);
}

/** @internal `caller` names the public function, for the error outside the simulator. */
export function controls(caller: string): Controls {
  if (!isSimulated()) {
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', `${caller}() needs the simulated devices.`, {
      hint: 'Run the tests as: npx node-rdma sim -- npm test',
    });
  }
  const path = process.env.RDMA_SIMULATOR!;
  return createRequire(path)(path) as Controls;
}
