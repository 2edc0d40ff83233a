/** Reads from a binary what it needs of the system, and compares that with the oldest supported. */
import { execFileSync } from 'node:child_process';

/** The newest symbol versions of RHEL 8's glibc and GCC 8, and of rdma-core 35. */
const NEWEST_VERSIONS: Partial<Record<string, string>> = {
  GLIBC: '2.28',
  GLIBCXX: '3.4.25',
  CXXABI: '1.3.11',
  GCC: '7.0.0',
  IBVERBS: '1.13',
  RDMACM: '1.3',
};

const LIBRARIES = [
  ...['libibverbs.so.1', 'librdmacm.so.1', 'libstdc++.so.6', 'libgcc_s.so.1'],
  ...['libc.so.6', 'libm.so.6', 'libdl.so.2', 'libpthread.so.0', 'librt.so.1'],
  ...['ld-linux-x86-64.so.2', 'ld-linux-aarch64.so.1'],
];

/** The symbols that every build of Node exports: N-API, libuv and V8's buffers. */
const FROM_NODE = /^(napi|node_api|uv)_|^_ZN2v8(11ArrayBuffer|12BackingStore|7Isolate10GetCurrent)/;

export interface Needs {
  libraries: string[];
  searchPaths: string[];
  /** The symbol versions that the binary needs, such as GLIBC_2.28. */
  versions: string[];
  imports: { name: string; version?: string }[];
}

export function readNeeds(binary: string): Needs {
  const report = execFileSync(
    'readelf',
    ['--wide', '--dynamic', '--dyn-syms', '--version-info', binary],
    { encoding: 'utf8', env: { ...process.env, LC_ALL: 'C' }, stdio: 'pipe' },
  );
  const all = (pattern: RegExp): string[] => Array.from(report.matchAll(pattern), ([, it]) => it);
  return {
    libraries: all(/\(NEEDED\).*\[(.*)\]/g),
    searchPaths: all(/\((?:RPATH|RUNPATH)\).*\[(.*)\]/g),
    versions: all(/Name: (\S+) +Flags: \S+ +Version:/g),
    imports: all(/ GLOBAL .* UND (\S+)/g).map((symbol) => {
      const [name, version] = symbol.split('@');
      return { name, version };
    }),
  };
}

function isOldEnough(version: string): boolean {
  const [, family, number] = /^([A-Z]+)_([\d.]+)$/.exec(version) ?? [];
  const newest = NEWEST_VERSIONS[family];
  return newest !== undefined && number.localeCompare(newest, 'en', { numeric: true }) <= 0;
}

/** Lists each reason why the binary might not load on the oldest supported system. */
export function portabilityFaults({ libraries, searchPaths, versions, imports }: Needs): string[] {
  const usersOf = (version: string): string =>
    imports.flatMap((each) => (each.version === version ? each.name : [])).join(', ');
  return [
    ...(versions.length === 0 ? ['has no symbol versions to check'] : []),
    ...libraries.filter((name) => !LIBRARIES.includes(name)).map((name) => `needs ${name}`),
    ...searchPaths.map((folders) => `searches ${folders} for libraries`),
    ...versions
      .filter((version) => !isOldEnough(version))
      .map((version) => `needs ${version}, for ${usersOf(version) || 'the loader'}`),
    // A shared object links even if no library has the symbol, which then has no version.
    ...imports
      .filter(({ name, version }) => version === undefined && !FROM_NODE.test(name))
      .map(({ name }) => `imports ${name}, which none of its libraries had`),
  ];
}
