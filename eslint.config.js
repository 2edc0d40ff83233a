const js = require('@eslint/js');
const { defineConfig } = require('eslint/config');
const globals = require('globals');
const typescript = require('typescript-eslint');

const layers = ['binding', 'core', 'verbs', 'cm', 'net', 'cli'];

/** A layer imports only from those before it, and only the command line imports the lab. */
const importsGoOneWay = layers.slice(0, -1).map((layer, index) => ({
  files: [`lib/${layer}/**`],
  rules: {
    'no-restricted-imports': [
      'error',
      { patterns: [...layers.slice(index + 1), 'lab'].map((above) => `../${above}/*`) },
    ],
  },
}));

/** Beyond it, they may use the helpers of core that know nothing of RDMA. */
const streamsUseThePublicApi = {
  files: ['lib/net/**'],
  rules: {
    'no-restricted-imports': [
      'error',
      {
        patterns: [
          {
            regex: '/(binding|verbs|cm|cli|lab|core/(?!(arguments|ip|tcp-table|waiting)$).*)(/|$)',
          },
        ],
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
    },
  },
  { files: ['test/**/*.ts'], extends: [typescript.configs.disableTypeChecked] },
  importsGoOneWay,
  streamsUseThePublicApi,
);
