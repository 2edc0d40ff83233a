/** Compiles the prebuild for one CPU against an old glibc, with conda-forge's toolchain. */
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { compileSimulator, LIBRARY } from '../../lib/simulator/compile';
import { ROOT } from '../helper-addon';
import { configureArguments } from '../install/configure';
import { recordSources } from '../install/sources';
import { announce, run } from '../setup/step';
import { condaEnvironment } from './conda';
import { writeLinkStubs } from './link-stubs';

export const TARGETS = {
  x64: { platform: 'linux-64', triple: 'x86_64-conda-linux-gnu' },
  arm64: { platform: 'linux-aarch64', triple: 'aarch64-conda-linux-gnu' },
};

// conda-forge has no rdma-core 35. Before raising this, read how the inline functions of verbs.h
// changed: one that calls through a newer provider hook leaves no symbol for the check to see.
const RDMA_CORE_HEADERS = 'rdma-core=53';

/** The conda environment for a CPU, and the path of each of its compiler's programs. */
export function toolchain(arch: keyof typeof TARGETS): {
  prefix: string;
  tool: (name: string) => string;
} {
  const target = TARGETS[arch];
  const prefix = condaEnvironment([
    `gxx_${target.platform}=14`,
    `sysroot_${target.platform}=2.28`,
    RDMA_CORE_HEADERS,
  ]);
  return { prefix, tool: (name) => join(prefix, 'bin', `${target.triple}-${name}`) };
}

/** Returns a folder under build-prebuild/, with the addon and the simulator. */
export function compilePrebuild(arch: keyof typeof TARGETS): string {
  const system = `linux-${arch}`;
  const { prefix, tool } = toolchain(arch);

  // prebuildify empties build/, so it works on a copy of the sources.
  const folder = join(ROOT, 'build-prebuild', arch);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const source of ['binding.gyp', 'native']) {
    cpSync(join(ROOT, source), join(folder, source), { recursive: true });
  }
  // conda-forge's specs file adds an RPATH into the prefix. GCC's built-in specs do not.
  const specs = join(folder, 'builtin.specs');
  writeFileSync(specs, execFileSync(tool('g++'), ['-dumpspecs']));
  const exported = join(folder, 'exported.map');
  writeFileSync(exported, '{ global: napi_register_module_*; node_api_module_*; local: *; };');
  const stubs = join(folder, 'link-stubs');
  writeLinkStubs(tool('gcc'), join(prefix, 'lib'), stubs);

  const nodedir = configureArguments({})[0]?.replace('--nodedir=', '');
  const env = {
    ...process.env,
    ...(nodedir === undefined ? {} : { npm_config_nodedir: nodedir }),
    CC: `"${tool('gcc')}"`,
    CXX: `"${tool('g++')}"`,
    CPPFLAGS: `-isystem "${prefix}/include"`,
    CFLAGS: '',
    CXXFLAGS: '-ffunction-sections -fdata-sections',
    LDFLAGS: [
      `-specs="${specs}" -L"${stubs}"`,
      // RHEL 8's libstdc++ is GCC 8's, so the addon carries its own, hidden from Node's.
      `-static-libstdc++ -Wl,--version-script="${exported}"`,
      '-Wl,--gc-sections -Wl,--as-needed -Wl,-z,relro',
    ].join(' '),
    GYP_DEFINES: process.env.RDMA_WERROR === '1' ? 'werror=1' : '',
    JOBS: String(availableParallelism()),
    MAKEFLAGS: '--silent --no-print-directory',
    npm_config_loglevel: 'error',
  };
  announce(`compiling the ${system} prebuild`);
  run(
    [
      ...[process.execPath, join(ROOT, 'node_modules/prebuildify/bin.js')],
      ...['--napi', '--name=rdma', '--tag-libc', `--target=${process.versions.node}`],
      ...[`--arch=${arch}`, '--strip', `--strip-bin=${tool('strip')}`],
    ],
    { cwd: folder, env },
  );
  const prebuilds = join(folder, 'prebuilds', system);
  recordSources(join(prebuilds, 'rdma.glibc.node'), folder);

  announce(`compiling the ${system} simulator`);
  compileSimulator(join(prebuilds, 'simulator'), {
    compiler: tool('g++'),
    flags: [
      ...[`-specs=${specs}`, '-isystem', `${prefix}/include`, '-s'],
      // The simulator is preloaded, so its copy of libstdc++ must not take the place of the
      // program's.
      ...['-static-libstdc++', '-Wl,--exclude-libs,ALL'],
      ...['-ffunction-sections', '-fdata-sections', '-Wl,--gc-sections', '-Wl,--as-needed'],
    ],
  });
  recordSources(join(prebuilds, 'simulator', LIBRARY), folder);
  return prebuilds;
}
