const fs = require('node:fs');
const path = require('node:path');
const { recipeFor } = require('../../dist/lib/lab/recipe');
const { linksIn, pages } = require('../support/manual');
const { checkout, stagePackage } = require('./staging');

const stage = stagePackage();
const tool = (name) => path.join(checkout, 'node_modules/.bin', name);

const ENTRY_POINTS = {
  'node-rdma': [
    'connect',
    'listen',
    'listDevices',
    'RdmaError',
    'RemoteRegion',
    'Connection',
    'metrics',
  ],
  'node-rdma/channel': ['connectChannel', 'listenChannels'],
  'node-rdma/net': ['createServer', 'createConnection', 'connect', 'Server', 'Socket', 'Agent'],
  'node-rdma/valkey': ['connect', 'Connector'],
  'node-rdma/testing': ['assertNoLeaks', 'failNext', 'simulatedAddress', 'vanish'],
  'node-rdma/lab': ['runInLab'],
};

test.each(Object.entries(ENTRY_POINTS))('import and require share all of %s', (entry, names) => {
  const script = `
    import { createRequire } from 'node:module';
    import * as imported from '${entry}';
    const required = createRequire(process.cwd() + '/')('${entry}');
    const names = Object.keys(required);
    const differing = names.filter((name) => imported[name] !== required[name]);
    console.log(JSON.stringify({ names, differing }));`;
  const result = stage.project().run([process.execPath, '--input-type=module', '-e', script]);
  expect(result).toMatchObject({ status: 0, stderr: '' });
  expect(JSON.parse(result.stdout)).toEqual({
    names: expect.arrayContaining(names),
    differing: [],
  });
});

test.each([
  ['node16', 'node16', ['use.mts', 'use.cts']],
  ['node10', 'commonjs', ['use.ts']],
])("a user's TypeScript sees the types under %s resolution", (resolution, module, files) => {
  const project = stage.project();
  const source = `
    import { listDevices } from 'node-rdma';
    import { type Channel, connectChannel } from 'node-rdma/channel';
    import { createServer, type Server } from 'node-rdma/net';
    import { runInLab } from 'node-rdma/lab';
    import { failNext } from 'node-rdma/testing';
    // @ts-expect-error: no such call can be made to fail.
    failNext('ibv_destroy_qp');
    const channel: Promise<Channel> = connectChannel({ host: 'server', port: 1 });
    const server: Server = createServer();
    const status: Promise<number> = runInLab(['true']);
    // @ts-expect-error: were the types missing, this would be allowed.
    const name: number = listDevices()[0].name;`;
  for (const file of files) fs.writeFileSync(path.join(project.folder, file), source);
  const result = project.run([
    ...[tool('tsc'), '--noEmit', '--strict', '--target', 'es2022'],
    ...['--module', module, '--moduleResolution', resolution],
    ...['--typeRoots', path.join(checkout, 'node_modules/@types'), '--types', 'node', ...files],
  ]);
  expect(result).toMatchObject({ status: 0, stdout: '' });
});

test('every link of the manual leads to a file of the installed package', () => {
  const project = stage.project();
  const targets = pages.flatMap((page) => linksIn(page).map(({ file }) => file));
  expect(targets).toContain('examples/blob-store.ts');
  expect(targets.filter((file) => !fs.existsSync(project.file(file)))).toEqual([]);
});

test("the package has the sources of the lab's kernel module", () => {
  const installed = require(stage.project().file('dist/lib/lab/recipe')).recipeFor('6.12');
  expect(installed.ibloop).toEqual(recipeFor('6.12').ibloop);
  expect(Object.keys(installed.ibloop)).toEqual(expect.arrayContaining(['Makefile', 'device.c']));
});

test.each([
  ['publint', '--strict'],
  ['attw', '--no-definitely-typed'],
])('%s finds nothing wrong with the tarball', (name, flag) => {
  const { status, stdout, stderr } = stage.emptyProject().run([tool(name), stage.tarball, flag]);
  expect(status === 0 ? '' : stdout + stderr || status).toBe('');
});
