const fs = require('node:fs');
const path = require('node:path');
const { checkout, OWN_BUILD, PREBUILD, stagePackage } = require('./staging');

const stage = stagePackage();
const NO_ADDON = { devices: [], reason: 'no-addon' };
const COMPILING_TIMEOUT = 600_000;

function runInstallScript(project, env) {
  return project.run([process.execPath, project.file('scripts/install.js')], env);
}

/** Makes the dynamic loader look for a library or version that this system lacks. */
function renameInPrebuild(project, from, to) {
  const binary = fs.readFileSync(project.file(PREBUILD), 'latin1');
  expect(binary).toContain(from);
  fs.writeFileSync(project.file(PREBUILD), binary.replaceAll(from, to), 'latin1');
}

function withoutPrebuild() {
  const project = stage.project();
  fs.rmSync(project.file('prebuilds'), { recursive: true });
  return project;
}

const pretending = (name, value) =>
  `Object.defineProperty(process, '${name}', { value: '${value}' });
   require('node:os').${name} = () => '${value}';`;

describe('where the prebuild fits', () => {
  test.each([[[]], [['--ignore-scripts']]])('npm install %j needs no compiler', (flags) => {
    const project = stage.emptyProject();
    const command = ['npm', 'install', '--offline', ...flags, ...stage.tarballs()];
    expect(project.run(command, project.withOnly('npm'))).toMatchObject({ status: 0 });
    expect(project.use()).toEqual({ addon: PREBUILD });
    const help = project.run(['node_modules/.bin/node-rdma', '--help']);
    expect(help).toMatchObject({ status: 0, stdout: expect.stringContaining('node-rdma') });
  });

  test.each([
    ['is not installed', 'libibverbs.so.1', 'libibverbs.so.9'],
    ['is too old', 'IBVERBS_1.12', 'IBVERBS_9.12'],
  ])('and rdma-core %s, the package installs and says so', (_, from, to) => {
    const project = stage.project();
    renameInPrebuild(project, from, to);
    const { status, stderr } = runInstallScript(project, project.withOnly());
    expect(stderr).toMatch(/until rdma-core 35 or later is installed/);
    expect(status).toBe(0);
    expect(project.use()).toEqual({ devices: [], reason: 'no-library' });
  });

  test('a build of its own comes first', () => {
    const project = stage.project();
    fs.cpSync(project.file(PREBUILD), project.file(OWN_BUILD));
    expect(project.use()).toEqual({ addon: OWN_BUILD });
    expect(runInstallScript(project, project.withOnly()).status).toBe(0);
  });

  test('a checkout does not load it, even with no build', () => {
    const project = stage.project();
    fs.cpSync(path.join(checkout, 'scripts/setup.js'), project.file('scripts/setup.js'));
    expect(project.use()).toEqual(NO_ADDON);
  });
});

describe('the addon is compiled', () => {
  test.each([
    [
      'on another architecture',
      /no prebuild fits this linux-s390x/,
      (project) => project.preloading(pretending('arch', 's390x')),
    ],
    [
      'on Alpine',
      /no prebuild fits/,
      (project) =>
        project.preloading(`const fs = require('node:fs'); const { existsSync } = fs;
          fs.existsSync = (path) => path === '/etc/alpine-release' || existsSync(path);`),
    ],
    [
      'on another musl system',
      /the prebuild needs glibc/,
      (project) => project.preloading('process.report.getReport = () => ({ header: {} });'),
    ],
    [
      'under an older glibc',
      /does not load .*GLIBC_9\.17/,
      (project) =>
        renameInPrebuild(
          project,
          process.arch === 'x64' ? 'GLIBC_2.14' : 'GLIBC_2.17',
          'GLIBC_9.17',
        ),
    ],
    [
      'if the sources were patched',
      /sources differ/,
      (project) => fs.appendFileSync(project.file('native/addon.h'), '\n'),
    ],
    ['on request', /was asked for/, () => ({ npm_config_build_from_source: 'true' })],
  ])('%s', (_, reason, arrange) => {
    const project = stage.project();
    const { status, stderr } = runInstallScript(project, {
      ...arrange(project),
      ...project.withOnly(),
    });
    expect(stderr).toMatch(reason);
    expect(stderr).toMatch(/apt-get install g\+\+ make python3\n/);
    expect(stderr).toMatch(/dnf install gcc-c\+\+ make python3\n/);
    expect(status).toBe(1);
  });

  test(
    'from the packed sources, by the node-gyp that npm has',
    () => {
      const project = withoutPrebuild();
      expect(project.use()).toEqual(NO_ADDON);
      const folders = process.env.PATH.split(':').filter((each) => !each.startsWith(checkout));
      const result = project.run(['npm', 'rebuild', 'node-rdma'], {
        PATH: folders.join(':'),
        npm_config_dangerously_allow_all_scripts: 'true',
      });
      expect(result).toMatchObject({ status: 0 });
      expect(project.use()).toEqual({ addon: OWN_BUILD });
    },
    COMPILING_TIMEOUT,
  );
});

describe('a build that cannot work', () => {
  /** The compiler sees these headers and no others. */
  function installWithHeaders(headers) {
    const project = withoutPrebuild();
    for (const header of headers) {
      const file = path.join(project.folder, 'include', header);
      fs.mkdirSync(path.dirname(file), { recursive: true });
      fs.writeFileSync(file, '');
    }
    return runInstallScript(project, { CPPFLAGS: '-nostdinc -Iinclude' });
  }

  test.each([
    [[], /apt-get install libibverbs-dev librdmacm-dev\n.*dnf install rdma-core-devel\n/],
    [['infiniband/verbs.h'], /apt-get install librdmacm-dev\n/],
    [['infiniband/verbs.h', 'rdma/rdma_cma.h'], /too old. Install rdma-core 35/],
  ])('with only the empty headers %j, names the package', (headers, message) => {
    expect(installWithHeaders(headers)).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(message),
    });
  });

  test('fails the install', () => {
    const project = withoutPrebuild();
    fs.writeFileSync(project.file('binding.gyp'), '{');
    const PATH = `${checkout}/node_modules/.bin:${process.env.PATH}`;
    expect(runInstallScript(project, { PATH })).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/node-rdma: node-gyp failed/),
    });
  });
});

test('after an install from git with scripts off, a rebuild says what to do', () => {
  const project = withoutPrebuild();
  fs.rmSync(project.file('dist'), { recursive: true });
  expect(runInstallScript(project)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('install it with scripts on'),
  });
});

test.each(['darwin', 'win32'])('told it is on %s, it installs and lists nothing', (platform) => {
  const project = stage.project();
  const env = { ...project.preloading(pretending('platform', platform)), PATH: '' };
  expect(runInstallScript(project, env)).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('RDMA needs Linux'),
  });
  expect(project.use(env)).toEqual(NO_ADDON);
});
