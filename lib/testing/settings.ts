import { flag, oneOf, optionalInteger, options, outOfRange, wrongType } from '../core/arguments';
import { controls } from './controls';

export interface SimulatorOptions {
  /** Starts the random choices again from this integer. */
  seed?: number;
  /** Whether the device's steps take a random time of up to 2 ms. Default: true. */
  delays?: boolean;
  /** Multiplies the device's own retry and connect timeouts, from 0 to 1,000. Default: 1. */
  timeoutScale?: number;
  /** The chance, from 0 to 1, that a call which allocates fails or a RoCE packet is lost. Default: 0. */
  failureRate?: number;
  /** Microseconds that each packet from this process takes to arrive. Default: 0. */
  latency?: number;
  /** Gigabits a second that this process can send on each device. Default: 0, which is no limit. */
  lineRate?: number;
  /** Microseconds that each registration of memory takes. Default: 0. */
  registerCost?: number;
  /** Microseconds that a registration takes in addition, for each MiB. Default: 0. */
  registerCostPerMiB?: number;
}

const ADDRESSES = { roce: '192.0.2.1', iwarp: '198.51.100.1' };

const MOST = {
  timeoutScale: 1000,
  failureRate: 1,
  latency: 1e6,
  lineRate: 1e4,
  registerCost: 1e6,
  registerCostPerMiB: 1e6,
};
const NUMBERS = Object.keys(MOST) as (keyof typeof MOST)[];

/**
 * Gives the IP address of the simulated RoCE or iWARP device. Outside the simulator it throws,
 * since the address could belong to a real host there.
 */
export function simulatedAddress(transport: 'roce' | 'iwarp' = 'roce'): string {
  controls('simulatedAddress');
  return ADDRESSES[oneOf('transport', transport, ['roce', 'iwarp'])];
}

/** Changes the simulator's settings for this process. Settings that are not named keep their values. */
export function configure(settings: SimulatorOptions): void {
  const simulator = controls('configure');
  const { seed, ...rest } = options('settings', settings, ['seed', 'delays', ...NUMBERS]);
  flag('delays', rest.delays);
  optionalInteger('seed', seed, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);
  for (const name of NUMBERS) {
    const { [name]: value = 0 } = rest;
    if (typeof value !== 'number') throw wrongType(name, 'a number', value);
    if (!(value >= 0 && value <= MOST[name])) {
      throw outOfRange(`${name} must be from 0 to ${MOST[name]}, but is ${value}.`);
    }
  }
  simulator.configure(rest);
  if (seed !== undefined) simulator.reseed(seed);
}

/**
 * Undoes `configure()`, `failNext()` and `vanish()` in this process. The settings return to those
 * that the command line gave.
 */
export function reset(): void {
  controls('reset').reset();
}
