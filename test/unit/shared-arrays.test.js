const { execFileSync } = require('node:child_process');

test('V8 keeps the shared layouts out of hash tables, which would triple the cost of a post', () => {
  const program = `
    const { fillSharedArrays, sharedArrays } = require(process.argv[1]);
    fillSharedArrays(require(process.argv[2]).loadAddon());
    const parts = Object.entries({ shared: sharedArrays(), ...sharedArrays() });
    const objects = parts.filter(([, part]) => typeof part === 'object');
    const slow = objects.filter(([, part]) => !%HasFastProperties(part)).map(([name]) => name);
    console.log(JSON.stringify({ filled: objects.length > 1, slow }));`;
  const file = require.resolve('../../dist/lib/binding/shared-arrays');
  const binding = require.resolve('../../dist/lib/binding');
  const args = ['--allow-natives-syntax', '-e', program, file, binding];
  const output = execFileSync(process.execPath, args);
  expect(JSON.parse(output)).toEqual({ filled: true, slow: [] });
});
