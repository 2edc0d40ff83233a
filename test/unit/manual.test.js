const { existsSync, readdirSync } = require('node:fs');
const { join } = require('node:path');
const ts = require('typescript');
const { linksIn, pages, ROOT, samplesIn, textOf } = require('../support/manual');

/** Compiles each as an ES module of this package, which it imports by name as a user would. */
function faultsIn(samples) {
  const options = {
    strict: true,
    allowJs: true,
    checkJs: true,
    noEmit: true,
    skipLibCheck: true,
    module: ts.ModuleKind.Node16,
    target: ts.ScriptTarget.ES2022,
    lib: ['lib.es2023.d.ts'],
    types: ['node'],
  };
  const files = new Map(
    samples.map(({ page, language, code }, i) => [join(ROOT, `${page}.${i}.m${language}`), code]),
  );
  const host = ts.createCompilerHost(options);
  host.readFile = (name) => files.get(name) ?? ts.sys.readFile(name);
  const context = join(ROOT, 'test/fixtures/sample-context.d.ts');
  const program = ts.createProgram([...files.keys(), context], options, host);
  return ts.getPreEmitDiagnostics(program).map((fault) => ts.formatDiagnostic(fault, host));
}

test('every code sample type-checks, and a wrong one does not', () => {
  const samples = pages.flatMap((page) => samplesIn(page).map((sample) => ({ page, ...sample })));
  const code = `import * as rdma from 'node-rdma/net';
    const both: [import('node:net').Server, import('node:net').Socket] = [rdma.createServer(), rdma.connect(1)];`;
  samples.push({ page: "assignable to Node's types", language: 'ts', code });
  const wrong = { page: 'wrong', language: 'ts', code: "await conn.send('text');" };
  expect(samples.length).toBeGreaterThan(10);
  expect(faultsIn([...samples, wrong])).toEqual([expect.stringMatching(/^wrong.*'string'/)]);
});

test('every link leads to a file, and to a heading of it', () => {
  const anchorOf = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-');
  const anchorsIn = (page) => [...textOf(page).matchAll(/^#+ (.*)/gm)].map(([, h]) => anchorOf(h));
  const links = pages.flatMap(linksIn);
  const isBroken = ({ file, anchor }) =>
    !existsSync(join(ROOT, file)) || (anchor && !anchorsIn(file).includes(anchor));
  expect(links.filter(isBroken)).toEqual([]);
  const listed = links
    .filter(({ page }) => ['README.md', 'docs/api.md'].includes(page))
    .map(({ file }) => file);
  expect(listed).toEqual(expect.arrayContaining(pages.slice(1)));
});

test('the functions on the path of one write are in the files that it names', () => {
  const steps = [...textOf('docs/architecture.md').matchAll(/^\| \d+ +\| `(.*?)` +\|(.*?)\|/gm)];
  const missing = steps.flatMap(([, file, names]) =>
    names.match(/\w+/g).filter((name) => !new RegExp(` ${name}\\(`).test(textOf(file))),
  );
  expect([steps.length, missing]).toEqual([10, []]);
});

test('the architecture page lists the folders that exist', () => {
  const listed = [...textOf('docs/architecture.md').matchAll(/^\| `([\w/]+)\/`/gm)].map(
    ([, f]) => f,
  );
  const layers = readdirSync(join(ROOT, 'lib'), { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => `lib/${name}`);
  expect(listed.filter((folder) => folder.startsWith('lib/')).sort()).toEqual(layers);
  expect(listed.filter((folder) => !existsSync(join(ROOT, folder)))).toEqual([]);
});
