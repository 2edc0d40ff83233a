const { execFileSync } = require('node:child_process');
const { loadAddon } = require('../../dist/lib/binding');
const layouts = require('../../dist/lib/binding/layouts');

test.each(Object.keys(layouts))('TypeScript and C++ agree on the layout %s', (name) => {
  const named = Object.entries(layouts[name]).filter(([, value]) => typeof value === 'number');
  expect(Object.fromEntries(named)).toEqual(loadAddon()[name]);
});

test('V8 keeps the shared arrays out of a hash table, which would triple the cost of a post', () => {
  const program = `
    const { fillSharedArrays, sharedArrays } = require(process.argv[1]);
    fillSharedArrays(require(process.argv[2]).loadAddon());
    const shared = sharedArrays();
    console.log(JSON.stringify({ filled: 'words' in shared, fast: %HasFastProperties(shared) }));`;
  const file = require.resolve('../../dist/lib/binding/shared-arrays');
  const binding = require.resolve('../../dist/lib/binding');
  const args = ['--allow-natives-syntax', '-e', program, file, binding];
  const output = execFileSync(process.execPath, args);
  expect(JSON.parse(output)).toEqual({ filled: true, fast: true });
});
