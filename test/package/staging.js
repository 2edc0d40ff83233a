// The package as npm packs it. The checkout's own build stands in for the prebuild, so that these
// tests need no conda toolchain; `npm run check:release` installs the real one.
const { execFileSync, spawnSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { findProgram } = require('../../dist/lib/lab/packages');
const { recordSources } = require('../../dist/scripts/install/sources');
const { buildSimulator } = require('../../dist/scripts/simulator');
const { dependencies } = require('../../package.json');

const checkout = path.resolve(__dirname, '../..');
const PREBUILD = `prebuilds/linux-${process.arch}/rdma.glibc.node`;
const OWN_BUILD = 'build/Release/rdma.node';

function archive(folder, tarball) {
  const rename = '--transform=s,^\\.,package,';
  execFileSync('tar', ['-czf', tarball, '-C', folder, rename, '.']);
  return tarball;
}

class Project {
  constructor(folder) {
    this.folder = folder;
    this.installed = path.join(folder, 'node_modules/node-rdma');
    fs.writeFileSync(path.join(folder, 'package.json'), '{}');
  }

  /** A file of the installed package. */
  file(name) {
    return path.join(this.installed, name);
  }

  run([program, ...args], env, options) {
    const { status, stdout, stderr } = spawnSync(program, args, {
      cwd: this.folder,
      encoding: 'utf8',
      env: { ...process.env, ...env },
      ...options,
    });
    return { status, stdout, stderr };
  }

  /** An environment whose PATH has a shell, Node and these programs, and no others. */
  withOnly(...programs) {
    const PATH = fs.mkdtempSync(path.join(this.folder, 'path-'));
    for (const name of ['sh', 'node', ...programs]) {
      fs.symlinkSync(findProgram(name), path.join(PATH, name));
    }
    return { PATH };
  }

  /** An environment in which Node runs this code first. */
  preloading(code) {
    const file = path.join(this.folder, 'preload.js');
    fs.writeFileSync(file, code);
    return { NODE_OPTIONS: `--require "${file}"` };
  }

  /** The addon that the library loads, or its reason for having none. */
  use(env) {
    const script = `
      const rdma = require('node-rdma');
      const devices = rdma.listDevices();
      const addon = Object.keys(require.cache).find((file) => file.endsWith('.node'));
      const report = (found) => console.log(JSON.stringify(found));
      if (addon) report({ addon: path.relative(${JSON.stringify(this.installed)}, addon) });
      else rdma.listen({ port: 0 }).catch(({ reason }) => report({ devices, reason }));`;
    const { status, stdout, stderr } = this.run([process.execPath, '-e', script], env);
    if (status !== 0) throw new Error(stderr);
    return JSON.parse(stdout);
  }
}

/** Call it at the top of a test file. Its members are ready in the tests. */
function stagePackage() {
  let root;
  let unpacked;
  const stage = {
    emptyProject: (name = 'project-') => new Project(fs.mkdtempSync(path.join(root, name))),

    /** The package is in place, and its install script has not run. */
    project(name) {
      const project = stage.emptyProject(name);
      fs.cpSync(unpacked, project.installed, { recursive: true });
      for (const name of Object.keys(dependencies)) {
        fs.symlinkSync(path.join(checkout, 'node_modules', name), project.file(`../${name}`));
      }
      return project;
    },

    /** The package and its dependencies, so that npm needs no network. */
    tarballs: () => [
      archive(unpacked, path.join(root, 'staged.tgz')),
      ...Object.keys(dependencies).map((name) =>
        archive(path.join(checkout, 'node_modules', name), path.join(root, `${name}.tgz`)),
      ),
    ],
  };

  beforeAll(() => {
    root = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'package-test-')));
    fs.chmodSync(root, 0o755); // Some tests run as another user.
    const pack = ['pack', '--ignore-scripts', '--loglevel=error', `--pack-destination=${root}`];
    execFileSync('npm', pack, { cwd: checkout });
    stage.tarball = path.join(root, fs.readdirSync(root)[0]);
    execFileSync('tar', ['-xzf', stage.tarball, '-C', root, '--exclude=package/prebuilds']);
    unpacked = path.join(root, 'package');
    fs.cpSync(path.join(checkout, OWN_BUILD), path.join(unpacked, PREBUILD));
    const simulator = path.join(unpacked, PREBUILD, '../simulator');
    fs.cpSync(path.dirname(buildSimulator()), simulator, { recursive: true });
    fs.rmSync(path.join(simulator, 'claims'), { force: true });
    recordSources(path.join(unpacked, PREBUILD), unpacked);
  });
  afterAll(() => fs.rmSync(root, { recursive: true }));
  return stage;
}

module.exports = { checkout, OWN_BUILD, PREBUILD, stagePackage };
