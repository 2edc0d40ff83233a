import { type Fabric, fabricScript } from './fabric';
import { programPath } from './host';
import { type Network, networkScript } from './network';
import { INSTALL_POWER_COMMAND } from './power';
import { quote, scriptBytes } from './shell';

export interface Job extends Network {
  command: string[];
  environment: Buffer[];
  cwd: string;
  fabric?: Fabric;
  isArm64?: boolean;
}

/** Sharing one of these would cover the guest's own mounts, or open the whole host to writes. */
export function isShareable(folder: string): boolean {
  return !/^\/(|run|run\/lab|dev|dev\/pts|(proc|sys)(\/.*)?)$/s.test(folder);
}

// cache=loose spares a round trip to the host for each lookup and read of a file already seen.
const NINE_P = 'trans=virtio,version=9p2000.L,msize=512000,cache=loose';

const REPORT_FAILURE = `set -e
trap 'echo failed >&3; sleep 60' EXIT`;

const LOAD_FABRIC_MODULES = 'for module in /fabric-modules/*; do insmod "$module"; done';

const COVER_HOST_PROGRAMS = `
mkdir /userland
mount -t 9p -o ${NINE_P},ro userland /userland
cover=/userland:`;

const ENTER_HOST_FILES = `
mkdir /lower /upper /host
mount -t 9p -o ${NINE_P},ro root /lower
mount -t tmpfs upper /upper
mkdir -m 755 /upper/data /upper/work
mount -t overlay -o lowerdir=$cover/lower,upperdir=/upper/data,workdir=/upper/work host /host
mount -t tmpfs -o mode=755 run /host/run
mkdir /host/run/lab /dev/shm /dev/pts
cp /bin/busybox /supervisor /host/run/lab
[ ! -e /ibloop.ko ] || cp /ibloop.ko /host/run/lab
mount -t tmpfs shm /dev/shm
mount -t devpts pts /dev/pts
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t debugfs debug /sys/kernel/debug
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -o move /sys /host/sys
mount -o move /dev /host/dev
mount -t proc proc /host/proc
exec switch_root /host /run/lab/busybox sh /run/lab/supervisor
`;

// Runs "$@". A port can be open only once, so the command gets pipes, which /dev/stdout can reopen.
const SUPERVISE = `
set +e
mkfifo -m 666 /run/lab/stdout /run/lab/stderr
cat <> /run/lab/stdout > /dev/lab-stdout &
stdout_relay=$!
cat <> /run/lab/stderr > /dev/lab-stderr &
stderr_relay=$!

relay_signals() {
  while read -r signal <&3; do
    read -r pid < /run/lab/pid
    kill -$signal -$pid || kill -$signal $pid
  done 2> /dev/null
  poweroff -f # the host has gone
}

# This script and the kernel's threads are in session 0; whatever the command started is not.
kill_leftovers() {
  for stat in /proc/[0-9]*/stat; do
    read -r fields < $stat || continue
    set -- \${fields%% *} \${fields##*) }
    [ "$5" = 0 ] || kill -KILL $1
  done 2> /dev/null
}

# A leftover that is stuck in the kernel never closes its pipes, so the end of a relay's input is
# no use: the relay is done when it sleeps on an empty pipe.
bytes_relayed() {
  while grep -q '^State:.[^Z]' /proc/$1/status && ! grep -q pipe_read /proc/$1/wchan; do
    usleep 10000
    kill_leftovers
  done
  sed -n 's/^bytes_sent: //p' /sys/kernel/debug/virtio-ports/$(readlink /dev/lab-$2)
}

echo ready >&3
read -r start <&3
relay_signals &
# The command runs in the foreground, since a shell makes background jobs ignore SIGINT.
{ cat; cat; } < /dev/lab-stdin | {
  sh -c 'echo $$ > /run/lab/pid; echo started >&3
    exec "$@" > /run/lab/stdout 2> /run/lab/stderr 3>&-' launch "$@"
  status=$?
  kill_leftovers
  sync
  echo ended $status $(bytes_relayed $stdout_relay stdout) $(bytes_relayed $stderr_relay stderr) >&3
  sleep 2147483647
}
`;

/**
 * The script that the guest's init runs. On the control port it says `ready`, waits for `start`, says
 * `started`, takes signal names, and says `ended STATUS STDOUT_BYTES STDERR_BYTES`; or it says `failed`.
 */
export function jobScript(job: Job): Buffer {
  const { command, environment, cwd, fabric, host } = job;
  const launch = ['env', '-i', '--', ...environment, programPath('setsid'), '--', ...command];
  const supervisor = `${REPORT_FAILURE}
mkdir -p /tmp
chmod 1777 /tmp
${networkScript(job)}
${host === undefined ? '' : INSTALL_POWER_COMMAND}
${fabric ? fabricScript(fabric) : ''}
mkdir -p ${quote(cwd)}
${isShareable(cwd) ? `mount -t 9p -o ${NINE_P} work ${quote(cwd)}` : ''}
cd ${quote(cwd)}
set -- ${launch.map(quote).join(' ')}
${SUPERVISE}`;

  return scriptBytes(`${REPORT_FAILURE}
printf %s ${quote(scriptBytes(supervisor))} > /supervisor
${fabric ? LOAD_FABRIC_MODULES : ''}
${job.isArm64 ? COVER_HOST_PROGRAMS : ''}
${ENTER_HOST_FILES}`);
}
