/**
 * Compares the public declarations with the reports in api/, as part of `npm run lint`.
 * `npm run api` passes --update, which rewrites the reports.
 */
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import {
  CompilerState,
  Extractor,
  ExtractorConfig,
  ExtractorLogLevel,
} from '@microsoft/api-extractor';
import { withTemporaryFolder } from '../lib/lab/host';
import { ENTRY_POINTS } from './entry-points';
import { ROOT } from './helper-addon';

function configure(name: string, entryPoint: string, temporary: string): ExtractorConfig {
  const silent = { logLevel: ExtractorLogLevel.None, addToApiReportFile: false };
  return ExtractorConfig.prepare({
    configObjectFullPath: undefined,
    packageJsonFullPath: join(ROOT, 'package.json'),
    configObject: {
      projectFolder: ROOT,
      mainEntryPointFilePath: join(ROOT, entryPoint),
      newlineKind: 'lf',
      compiler: {
        overrideTsconfig: {
          compilerOptions: {
            strict: true,
            target: 'ES2022',
            module: 'Node16',
            types: ['node'],
            skipLibCheck: true,
          },
          files: [join(ROOT, entryPoint)],
        },
      },
      apiReport: {
        enabled: true,
        reportFileName: name,
        reportFolder: join(ROOT, 'api'),
        reportTempFolder: temporary,
        includeForgottenExports: true,
      },
      messages: {
        compilerMessageReporting: { default: { logLevel: ExtractorLogLevel.Error } },
        // These messages name source files, so a report that held them would change with the layout.
        extractorMessageReporting: { default: silent },
        tsdocMessageReporting: { default: silent },
      },
    },
  });
}

const { update } = parseArgs({ options: { update: { type: 'boolean' } } }).values;

void withTemporaryFolder(join(tmpdir(), 'node-rdma-api-'), (temporary) => {
  const configs = Object.entries(ENTRY_POINTS).map(([name, file]) =>
    configure(name, file, temporary),
  );
  const additionalEntryPoints = configs.map((config) => config.mainEntryPointFilePath);
  const compilerState = CompilerState.create(configs[0], { additionalEntryPoints });
  for (const config of configs) {
    const { succeeded, apiReportChanged } = Extractor.invoke(config, {
      compilerState,
      localBuild: update,
      printApiReportDiff: true,
      messageCallback(message) {
        // The version banner, and advice to copy files by hand.
        message.handled ||= /^console-(preamble|api-report-(not-)?copied)$/.test(message.messageId);
      },
    });
    if (succeeded && (update || !apiReportChanged)) continue;
    console.error(
      `${config.reportFilePath} is not current. If the change is meant, run "npm run api".`,
    );
    process.exitCode = 1;
  }
  return Promise.resolve();
});
