/** Finds what a build would lack by asking the tools themselves, so that CXX and CPATH count. */
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { buildPackages } from './build-packages';

type Requirement = keyof typeof buildPackages;

const { env } = process;
const COMPILER = env.CXX || 'g++';
const PYTHONS = [env.NODE_GYP_FORCE_PYTHON, env.npm_config_python, env.PYTHON, 'python3', 'python'];

/** Runs the command through a shell, as make does, since CXX may be `ccache g++`. */
function succeeds(command: string, input?: string): boolean {
  return spawnSync(command, { shell: true, input }).status === 0;
}

function compiles(source: string): boolean {
  const flags = `${env.CPPFLAGS ?? ''} ${env.CXXFLAGS ?? ''}`;
  return succeeds(`${COMPILER} ${flags} -fsyntax-only -x c++ -`, source);
}

function findMissing(): Requirement[] {
  const compiler = succeeds(`${COMPILER} --version`);
  const hasHeader = ({ file }: { file: string }): boolean =>
    compiler ? compiles(`#include <${file.replace('/usr/include/', '')}>`) : existsSync(file);
  const found: Record<Requirement, boolean> = {
    compiler,
    make: succeeds(`${env.MAKE || 'make'} --version`),
    python: PYTHONS.some((python) => python && spawnSync(python, ['--version']).status === 0),
    verbs: hasHeader(buildPackages.verbs),
    connectionManager: hasHeader(buildPackages.connectionManager),
  };
  return (Object.keys(found) as Requirement[]).filter((name) => !found[name]);
}

/** Throws an error that names the packages to install, unless the addon can be compiled here. */
export function checkBuildRequirements(): void {
  const missing = findMissing().map((name) => buildPackages[name]);
  const namesOn = (distribution: 'debian' | 'fedora' | 'alpine'): string =>
    [...new Set(missing.map((entry) => entry[distribution]))].join(' ');
  if (missing.length > 0) {
    throw new Error(
      [
        'compiling needs packages that are missing. Install them, then try again:',
        `  Debian, Ubuntu: apt-get install ${namesOn('debian')}`,
        `  Fedora, RHEL:   dnf install ${namesOn('fedora')}`,
        `  Alpine:         apk add ${namesOn('alpine')}`,
      ].join('\n'),
    );
  }
  if (!compiles('#include <infiniband/verbs.h>\nauto newestCall = ibv_reg_dmabuf_mr;')) {
    throw new Error("this system's RDMA headers are too old. Install rdma-core 35 or later.");
  }
}
