const CRASH =
  /^\[[ \d.]+\] (?:(?:watchdog: )?BUG:|kernel BUG at|Oops|Internal error:|Unable to handle kernel|Kernel panic|general protection fault)/;
const WARNING = /^\[[ \d.]+\] WARNING:/;
const END_OF_TRACE = /---\[ end trace/;
const REPORT_LINES = 100;
// The cause, such as a corrupt list, is often named just before the report proper.
const CONTEXT_LINES = 3;

function linesOf(log: string): string[] {
  return log.trimEnd().split(/\r*\n/);
}

/** The kernel's report of its first oops, panic or BUG. */
export function findCrash(log: string): string | undefined {
  const lines = linesOf(log);
  const start = lines.findIndex((line) => CRASH.test(line));
  if (start < 0) return undefined;
  return lines.slice(Math.max(0, start - CONTEXT_LINES), start + REPORT_LINES).join('\n');
}

/** What the guest said that it was doing as it stopped, if it stopped of its own accord. */
export function findPowerOff(log: string): 'off' | 'reboot' | undefined {
  if (/\] reboot: Power down/.test(log)) return 'off';
  return /\] (reboot: Restarting system|sysrq: Resetting)/.test(log) ? 'reboot' : undefined;
}

export function findWarnings(log: string): string[] {
  const lines = linesOf(log);
  return lines.flatMap((line, start) => {
    if (!WARNING.test(line)) return [];
    const report = lines.slice(start, start + REPORT_LINES);
    const end = report.findIndex((candidate) => END_OF_TRACE.test(candidate));
    return [report.slice(0, end < 0 ? undefined : end + 1).join('\n')];
  });
}

export function lastLines(log: string): string {
  return linesOf(log).slice(-20).join('\n');
}
