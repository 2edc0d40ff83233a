const { execFileSync, spawnSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { recordSources } = require('../../dist/scripts/install/sources');
const { portabilityFaults, readNeeds } = require('../../dist/scripts/prebuilds/portability');

const checkout = path.resolve(__dirname, '../..');
let folder;

beforeEach(() => (folder = fs.mkdtempSync(path.join(os.tmpdir(), 'portability-test-'))));
afterEach(() => fs.rmSync(folder, { recursive: true }));

function link(output, source, flags) {
  const common = ['-shared', '-fPIC', '-nostdlib', '-o', output, '-x', 'c', '-', '-x', 'none'];
  execFileSync('gcc', [...common, ...flags], { cwd: folder, input: source });
  return path.join(folder, output);
}

/** A binary that calls `name`, linked to a library that has only `feature`, at this version. */
function binaryNeeding(library, version, { name = 'feature', flags = [] } = {}) {
  fs.writeFileSync(path.join(folder, 'versions'), `${version} { global: feature; };`);
  link('library', 'void feature() {}', [`-Wl,-soname,${library},--version-script=versions`]);
  const source = `void feature(), ${name}(); void use() { feature(); ${name}(); }`;
  return link('sample.node', source, ['library', ...flags]);
}

const faultsOf = (...args) => portabilityFaults(readNeeds(binaryNeeding(...args)));

test.each([
  ['libc.so.6', 'GLIBC_2.28', 'GLIBC_2.29'],
  ['libc.so.6', 'GLIBC_2.3.4', 'GLIBC_2.100'],
  ['libc.so.6', 'GLIBC_2.9', 'GLIBC_PRIVATE'],
  ['libstdc++.so.6', 'GLIBCXX_3.4.25', 'GLIBCXX_3.4.26'],
  ['libstdc++.so.6', 'CXXABI_1.3.11', 'CXXABI_1.3.12'],
  ['libgcc_s.so.1', 'GCC_7.0.0', 'GCC_12.0.0'],
  ['libibverbs.so.1', 'IBVERBS_1.13', 'IBVERBS_1.14'],
  ['libibverbs.so.1', 'IBVERBS_1.8', 'IBVERBS_PRIVATE_34'],
  ['librdmacm.so.1', 'RDMACM_1.3', 'RDMACM_1.4'],
])('of %s, %s passes and %s fails', (library, old, recent) => {
  expect(faultsOf(library, old)).toEqual([]);
  expect(faultsOf(library, recent)).toEqual([`needs ${recent}, for feature`]);
});

test('another library fails', () => {
  expect(faultsOf('libmlx5.so.1', 'IBVERBS_1.1')).toEqual(['needs libmlx5.so.1']);
});

test.each(['--enable-new-dtags', '--disable-new-dtags'])('a search path fails (%s)', (tags) => {
  const flags = [`-Wl,${tags},-rpath,/opt/conda/lib`];
  expect(faultsOf('libc.so.6', 'GLIBC_2.17', { flags })).toEqual([
    'searches /opt/conda/lib for libraries',
  ]);
});

test("a symbol that no library had fails, unless it is Node's", () => {
  expect(faultsOf('libc.so.6', 'GLIBC_2.17', { name: 'napi_throw' })).toEqual([]);
  expect(faultsOf('libc.so.6', 'GLIBC_2.17', { name: 'gettid' })).toEqual([
    'imports gettid, which none of its libraries had',
  ]);
});

test('the script fails on a new symbol, on other sources, and on what it cannot read', () => {
  const check = (...files) => {
    const script = path.join(checkout, 'dist/scripts/prebuilds/check.js');
    const { status, stderr } = spawnSync(process.execPath, [script, ...files], { cwd: folder });
    return `${status} ${stderr}`.trim();
  };
  const binary = binaryNeeding('libc.so.6', 'GLIBC_2.28');
  expect(check(binary)).toBe('1 sample.node was not compiled from these sources');
  recordSources(binary, checkout);
  expect(check(binary)).toBe('0');
  expect(check(binaryNeeding('libc.so.6', 'GLIBC_2.34'))).toMatch(/^1 .* needs GLIBC_2\.34/);
  expect(check(link('bare.node', '', []))).toMatch(/^1 .* no symbol versions/);
  expect(check('versions')).toMatch(/^1 .*readelf/);
  expect(check()).toMatch(/^1 There is no prebuild/);
});
