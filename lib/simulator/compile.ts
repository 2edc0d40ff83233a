/** Compiles native/simulator, and the two empty libraries that stand in for rdma-core's. */
import { execFileSync } from 'node:child_process';
import {
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { join, parse } from 'node:path';
import { PACKAGE_ROOT } from '../binding/locate';

export const LIBRARY = 'simulator.node';

/**
 * The addon needs libibverbs.so.1 and librdmacm.so.1, with their versions. These files have those
 * names inside, and the simulator has the functions. File tracers would deploy any file named `.so`.
 */
export const STAND_INS = { 'libibverbs.stand-in': 'IBVERBS', 'librdmacm.stand-in': 'RDMACM' };
/** More than rdma-core has, which is up to IBVERBS_1.16 in release 64. */
const MINOR_VERSIONS = 40;

export interface Toolchain {
  compiler?: string;
  flags?: string[];
  /** The folder of node_api.h. Default: the one that the addon was compiled with. */
  nodeHeaders?: string;
}

const SOURCES = join(PACKAGE_ROOT, 'native/simulator');

const FLAGS = [
  ...['-shared', '-fPIC', '-O2', '-Wall', '-Wextra', '-std=gnu++17', '-pthread'],
  '-fvisibility=hidden',
  // Fortified headers define some of the functions that the simulator replaces.
  '-U_FORTIFY_SOURCE',
  // Programs other than Node load it too, and have no N-API to bind.
  '-Wl,-z,lazy',
  `-Wl,--version-script=${SOURCES}/exports.map`,
];

const sourceFiles = (): string[] => readdirSync(SOURCES).map((name) => join(SOURCES, name));
const modified = (path: string): number => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

function headersOfAddon(): string {
  const configuration = readFileSync(join(PACKAGE_ROOT, 'build/config.gypi'), 'utf8');
  return `${/"nodedir": "(.*)"/.exec(configuration)![1]}/include/node`;
}

/** Other processes may be compiling or loading `output`, so it appears only when it is whole. */
function link(compiler: string, input: string, flags: string[], output: string): void {
  const unfinished = `${output}.${process.pid}`;
  execFileSync(compiler, ['-x', 'c++', '-', ...flags, '-o', unfinished], {
    input,
    stdio: ['pipe', 'inherit', 'inherit'],
  });
  renameSync(unfinished, output);
}

export function isCompiled(folder: string): boolean {
  const compiled = modified(join(folder, LIBRARY));
  return sourceFiles().every((file) => modified(file) < compiled);
}

export function compileSimulator(folder: string, toolchain: Toolchain = {}): void {
  const { compiler = 'g++', flags = [], nodeHeaders = headersOfAddon() } = toolchain;
  mkdirSync(folder, { recursive: true });
  for (const [name, family] of Object.entries(STAND_INS)) {
    const script = join(folder, `${name}.${process.pid}.map`);
    const versions = Array.from({ length: MINOR_VERSIONS }, (_, i) => `${family}_1.${i} {};`);
    writeFileSync(script, versions.join('\n'));
    const linking = [`-Wl,-soname,${parse(name).name}.so.1`, `-Wl,--version-script=${script}`];
    const specs = flags.filter((flag) => flag.startsWith('-specs='));
    link(compiler, '', ['-shared', '-nostdlib', '-s', ...specs, ...linking], join(folder, name));
    rmSync(script);
  }
  // As one unit, the standard headers are compiled once.
  const units = sourceFiles().filter((file) => file.endsWith('.cc'));
  const input = units.map((file) => `#include "${file}"\n`).join('');
  link(compiler, input, [...FLAGS, `-I${nodeHeaders}`, ...flags, '-ldl'], join(folder, LIBRARY));
}
