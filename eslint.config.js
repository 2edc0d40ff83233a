const js = require('@eslint/js');
const { defineConfig } = require('eslint/config');
const globals = require('globals');
const typescript = require('typescript-eslint');

const layers = ['binding', 'core', 'drivers', 'verbs', 'cm', 'transport', 'net', 'channel', 'cli'];
const plainHelpers =
  'arguments|async-queue|cluster|defer|diagnostics|dial|exit|format|free-port|ip|linked-list|plain-tcp|process-hold|public-class|realm|ref-counted|resource|retry|summary|thrown|waiting';
const verbsFolders = ['api', 'device', 'memory', 'engine', 'queues'];

const startingWith = (paths) => `^(\\.\\./)+(${paths.join('|')})(/|$)`;

/**
 * Forbids the files in `folder` the relative imports that begin with any of `paths`. From
 * `typesOnly` they may import types, and nothing else.
 */
function forbid(folder, paths, typesOnly) {
  const patterns = [{ regex: startingWith(paths) }];
  if (typesOnly) patterns.push({ regex: startingWith(typesOnly), allowTypeImports: true });
  return {
    files: [`lib/${folder}/**`],
    rules: { 'no-restricted-imports': ['error', { patterns }] },
  };
}

/** Only the command line imports the lab and the simulator, and only tests import its controls. */
const above = (layer) => [
  ...layers.slice(layers.indexOf(layer) + 1),
  'lab',
  'simulator',
  'testing',
];

/** A folder imports only from those before it. Those of verbs may name a context or domain as a type. */
const importsGoOneWay = [
  ...['binding', 'core', 'drivers', 'verbs'].map((layer) => forbid(layer, above(layer))),
  ...verbsFolders.map((folder, index) =>
    forbid(
      `verbs/${folder}`,
      [...verbsFolders.slice(index + 1), 'index', ...above('verbs')],
      ['context', 'protection-domain'],
    ),
  ),
  // The connection manager sees verbs through its index and its public declarations.
  forbid('cm', ['verbs/(?!api$).*', ...above('cm')]),
  // Streams and channels use the public API, the local domain, and the helpers that know nothing of RDMA.
  ...['transport', 'net', 'channel'].map((layer) =>
    forbid(layer, [
      ...['binding', 'verbs(?!/local-domain$)', 'cm', 'net', ...above(layer)],
      ...[`core/(?!(${plainHelpers})$).*`, 'drivers/(?!tcp-table$).*'],
    ]),
  ),
  forbid('cli', ['verbs', 'cm']),
  forbid('internals', ['core/(?!realm$).*', ...layers.filter((layer) => layer !== 'core')]),
];

const message = 'Test runners replace it. Import it from lib/core/realm.';
const timers = ['Timeout', 'Interval', 'Immediate'].flatMap((kind) => [
  `set${kind}`,
  `clear${kind}`,
]);
const keepsRealTime = {
  files: ['lib/**/*.ts'],
  ignores: ['lib/cli/**', 'lib/lab/**', 'lib/core/realm.ts'],
  rules: {
    'no-restricted-globals': [
      'error',
      ...[...timers, 'queueMicrotask', 'performance', 'Date'].map((name) => ({ name, message })),
    ],
    'no-restricted-syntax': [
      'error',
      { selector: 'MemberExpression[property.name=/^(nextTick|hrtime)$/]', message },
      { selector: 'ImportDeclaration[source.value=/^node:(timers|process|perf_hooks)/]', message },
    ],
  },
};

const definesTests =
  'CallExpression:matches([callee.name=/^(test[A-Z]?|describe$|(each|any)Device)/], [callee.object.name=/^(test[A-Z]?|describe$)/][callee.property.name=each])';
const reportsEverySkip = {
  files: ['test/**/*.js'],
  ignores: ['test/model/worker.js'],
  rules: {
    'no-restricted-syntax': [
      'error',
      {
        selector: `IfStatement[alternate=null] ${definesTests}, IfStatement:has(> ReturnStatement) ~ ExpressionStatement > ${definesTests}`,
        message: 'A test that does not run must be reported as skipped. Use onlyIf.',
      },
    ],
  },
};

module.exports = defineConfig(
  { ignores: ['dist', 'build', 'build-*', 'coverage'] },
  js.configs.recommended,
  { files: ['**/*.js'], languageOptions: { sourceType: 'commonjs', globals: globals.node } },
  { files: ['test/**/*.js'], languageOptions: { globals: globals.jest } },
  {
    files: ['**/*.ts'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: __dirname } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      // The data path's layouts and limits are const enums, so that they compile to literals.
      '@typescript-eslint/no-unsafe-enum-comparison': 'off',
      '@typescript-eslint/no-unused-vars': ['error', { ignoreUsingDeclarations: true }],
    },
  },
  { files: ['test/**/*.ts'], extends: [typescript.configs.disableTypeChecked] },
  importsGoOneWay,
  keepsRealTime,
  reportsEverySkip,
);
