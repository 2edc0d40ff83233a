/**
 * Makes libraries to link against, which have rdma-core's function names and versions and no code.
 * Those are the same on every CPU, so this machine's rdma-core serves for all targets.
 */
import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

function writeStub(compiler: string, original: string, stub: string, soname: string): void {
  const symbols = execFileSync('readelf', ['--wide', '--dyn-syms', original], { encoding: 'utf8' });
  const functions = [...symbols.matchAll(/ FUNC .* (\w+)@@([\w.]+)/g)];
  const versions = new Map<string, string>();
  for (const [, name, version] of functions) {
    versions.set(version, `${versions.get(version) ?? ''} ${name};`);
  }
  const script = `${stub}.map`;
  writeFileSync(script, [...versions].map(([name, list]) => `${name} {${list} };\n`).join(''));
  const linking = [`-Wl,-soname,${soname}`, `-Wl,--version-script=${script}`];
  execFileSync(compiler, ['-shared', '-nostdlib', ...linking, '-x', 'c', '-', '-o', stub], {
    input: functions.map(([, name]) => `void ${name}(void) {}\n`).join(''),
  });
}

/** Fills `folder` with stubs of the libibverbs and librdmacm that are in `libraries`. */
export function writeLinkStubs(compiler: string, libraries: string, folder: string): void {
  mkdirSync(folder);
  for (const name of ['libibverbs.so', 'librdmacm.so']) {
    writeStub(compiler, join(libraries, name), join(folder, name), `${name}.1`);
  }
}
