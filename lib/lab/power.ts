/** `lab-power`, by which a command on one of two hosts switches either off or on. */
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { quote } from './shell';

const DONE = 'done';
const USAGE = 'usage: lab-power off|on 1|2';

// A port can be open only once, so callers take turns.
const COMMAND = `#!/run/lab/busybox sh
exec 4> /run/lab/power.lock
flock 4
exec 3<> /dev/lab-power
echo "$*" | tr '\\n' ' ' >&3
echo >&3
read -r reply <&3
[ "$reply" = ${DONE} ] || { echo "$reply" >&2; exit 2; }
`;

export const INSTALL_POWER_COMMAND = `
printf %s ${quote(COMMAND)} > /usr/sbin/lab-power
chmod 755 /usr/sbin/lab-power`;

/** Answers one guest's requests. */
export function servePower(
  port: Socket,
  switchPower: (host: number, on: boolean) => Promise<void>,
): void {
  const answer = async (line: string): Promise<void> => {
    const [, state, host] = /^(off|on) ([12]) $/.exec(line) ?? [];
    if (state) await switchPower(Number(host), state === 'on');
    port.write(`${state ? DONE : USAGE}\n`);
  };
  createInterface({ input: port })
    .on('line', (line) => void answer(line))
    // The port breaks only when its guest goes.
    .on('error', () => {});
}
