const fs = require('node:fs');
const path = require('node:path');
const { samplesIn } = require('../support/manual');
const { PREBUILD, stagePackage } = require('./staging');

const stage = stagePackage();
const NOBODY = 65534;
const SIMULATOR = path.join(PREBUILD, '../simulator/simulator.node');

const verbsExample = samplesIn('README.md').find(({ code }) => code.includes('RemoteRegion')).code;

function sim(project, ...command) {
  const cli = [process.execPath, project.file('dist/lib/cli/main.js')];
  return project.run([...cli, 'sim', '--offline', '--', ...command]);
}

test("a user who is not root runs the README's verbs example within 5 s, with no compiler or rdma-core", () => {
  const project = stage.emptyProject('my project-');
  const env = project.withOnly('npm', 'npx', 'rm');
  const install = ['npm', 'install', '--offline', ...stage.tarballs()];
  expect(project.run(install, env)).toMatchObject({ status: 0 });
  const listsLibraries = `console.error((await import('node:fs')).readFileSync('/proc/self/smaps', 'utf8'));`;
  fs.writeFileSync(path.join(project.folder, 'verbs.mjs'), verbsExample + listsLibraries);

  // Under root, the user cannot write to the package either.
  const user = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  const HOME = fs.mkdtempSync(path.join(project.folder, 'home-'));
  for (const folder of [project.folder, env.PATH]) fs.chmodSync(folder, 0o755);
  fs.chmodSync(HOME, 0o777);
  const command = 'npx --offline node-rdma sim -- node verbs.mjs 192.0.2.1'.split(' ');
  const started = performance.now();
  const { status, stdout, stderr } = project.run(command, {}, { ...user, env: { ...env, HOME } });
  expect(performance.now() - started).toBeLessThan(5000);
  expect({ status, stdout }).toEqual({ status: 0, stdout: 'hello\n' });
  const folders = stderr.match(/\/.*(?=\/lib(ibverbs|rdmacm)\.)/g);
  expect(new Set(folders)).toEqual(new Set([path.dirname(project.file(SIMULATOR))]));
});

test.each([
  ['is missing', (file) => fs.rmSync(file), /simulator.node is missing/],
  ['is damaged', (file) => fs.writeFileSync(file, 'text'), /does not load.*cannot be preloaded/],
])('if the simulator %s, the command does not run', (_, damage, message) => {
  const project = stage.project();
  damage(project.file(SIMULATOR));
  expect(sim(project, 'echo', 'ran')).toEqual({
    status: 125,
    stdout: '',
    stderr: expect.stringMatching(message),
  });
});

test('where the addon was compiled, the first run compiles the simulator', () => {
  const project = stage.project();
  fs.cpSync(project.file(PREBUILD), project.file('build/Release/rdma.node'));
  fs.cpSync(path.join(__dirname, '../../build/config.gypi'), project.file('build/config.gypi'));
  const count = [process.execPath, '-p', "require('node-rdma').listDevices().length"];
  expect([sim(project, ...count), sim(project, ...count)]).toEqual([
    { status: 0, stdout: '2\n', stderr: expect.stringContaining('Compiling the simulator') },
    { status: 0, stdout: '2\n', stderr: '' },
  ]);
}, 300_000);
