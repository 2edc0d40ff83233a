import { basename } from 'node:path';

type Role = (host: string, port: number, ...rest: string[]) => Promise<void>;

/** Runs `node EXAMPLE server|client HOST PORT [...]`. */
export function run(roles: { server: Role; client: Role }, usage = ''): void {
  const [, script, role, host, port, ...rest] = process.argv;
  if ((role !== 'server' && role !== 'client') || port === undefined) {
    console.error(`usage: node ${basename(script)} server|client HOST PORT ${usage}`);
    process.exit(2);
  }
  roles[role](host, Number(port), ...rest).catch((error: Error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}
