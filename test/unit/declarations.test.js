const ts = require('typescript');

test('the published declarations compile by themselves, and have no any and no internals', () => {
  const entries = ['index', 'channel/index', 'net/index', 'net/valkey/index'].map((name) =>
    require.resolve(`../../dist/lib/${name}.d.ts`),
  );
  const program = ts.createProgram(entries, {
    strict: true,
    module: ts.ModuleKind.Node16,
    target: ts.ScriptTarget.ES2022,
    types: ['node'],
  });
  const ours = program.getSourceFiles().filter(({ fileName }) => fileName.includes('/dist/lib/'));
  const faults = ours.flatMap((file) =>
    program.getSemanticDiagnostics(file).map(({ messageText }) => messageText),
  );
  for (const file of ours) {
    const visit = (node) => {
      if (node.kind === ts.SyntaxKind.AnyKeyword) faults.push(`any in ${file.fileName}`);
      ts.forEachChild(node, visit);
    };
    visit(file);
  }
  expect(ours.length).toBeGreaterThan(20);
  expect(faults).toEqual([]);
  const internal = /\/(binding|cli|verbs\/(engine|memory|queues))\/|device\/context|quirks/;
  expect(ours.map(({ fileName }) => fileName).filter((name) => internal.test(name))).toEqual([]);
});

test("sockets, servers and agents are assignable to those of the newest Node's types", () => {
  const program = ts.createProgram(
    [require.resolve('../fixtures/assignable.ts'), require.resolve('newest-node-types/index.d.ts')],
    {
      strict: true,
      skipLibCheck: true,
      module: ts.ModuleKind.Node16,
      target: ts.ScriptTarget.ES2022,
      types: [],
    },
  );
  const fixture = program.getSourceFile(require.resolve('../fixtures/assignable.ts'));
  const faults = program.getSemanticDiagnostics(fixture);
  expect(faults.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText))).toEqual([]);
});
