const js = require('@eslint/js');
const { defineConfig } = require('eslint/config');
const globals = require('globals');
const typescript = require('typescript-eslint');

const layers = ['binding', 'core', 'drivers', 'verbs', 'cm', 'transport', 'net', 'channel', 'cli'];
const plainHelpers =
  'after-batch|arguments|async-queue|backoff|cluster|diagnostics|exit|format|free-port|ip|linked-list|public-class|summary|thrown|waiting';
const verbsFolders = ['api', 'device', 'memory', 'engine', 'queues'];

/** Forbids the files in `folder` the relative imports that begin with any of `paths`. */
function forbid(folder, paths) {
  const regex = `^(\\.\\./)+(${paths.join('|')})(/|$)`;
  return {
    files: [`lib/${folder}/**`],
    rules: { 'no-restricted-imports': ['error', { patterns: [{ regex }] }] },
  };
}

/** Only the command line imports the lab. */
const above = (layer) => [...layers.slice(layers.indexOf(layer) + 1), 'lab'];

/** A folder imports only from those before it. madge checks that no files form a cycle. */
const importsGoOneWay = [
  ...['binding', 'core', 'drivers', 'verbs'].map((layer) => forbid(layer, above(layer))),
  ...verbsFolders.map((folder, index) =>
    forbid(`verbs/${folder}`, [
      ...verbsFolders.slice(index + 1),
      ...['context', 'protection-domain', 'index'],
      ...above('verbs'),
    ]),
  ),
  // The connection manager sees verbs through its index and its public declarations.
  forbid('cm', ['verbs/(?!api$).*', ...above('cm')]),
  // Streams and channels use the public API, and the helpers that know nothing of RDMA.
  ...['transport', 'net', 'channel'].map((layer) =>
    forbid(layer, [
      ...['binding', 'verbs', 'cm', 'net', ...above(layer)],
      ...[`core/(?!(${plainHelpers})$).*`, 'drivers/(?!tcp-table$).*'],
    ]),
  ),
  forbid('cli', ['verbs', 'cm']),
];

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
);
