import { runInLab } from '../lib/lab';

const LAB_FAILED = 125;

async function main(command: string[]): Promise<number> {
  try {
    if (command.length === 0) throw new Error('usage: npm run lab -- COMMAND [ARG...]');
    return await runInLab(command);
  } catch (error) {
    console.error(`lab: ${error instanceof Error ? error.message : String(error)}`);
    return LAB_FAILED;
  }
}

void main(process.argv.slice(2)).then((status) => (process.exitCode = status));
