// Plain JavaScript, because the set-up script reads it before there is a compiler.
const fs = require('node:fs');
const path = require('node:path');

/**
 * A Debian package, with the program, file or library that shows it to be installed.
 * @typedef {object} SystemPackage
 * @property {string} debian
 * @property {string} [fedora] Its name on Fedora and RHEL, if it is of any use there.
 * @property {string} [program]
 * @property {string} [file]
 * @property {string} [library]
 */

const SYSTEM_PATH = ['/usr/sbin', '/usr/bin', '/sbin', '/bin'];
const LIBRARY_PATH = [
  '/usr/lib/x86_64-linux-gnu',
  '/usr/lib/aarch64-linux-gnu',
  '/usr/lib64',
  '/usr/lib',
];

/** @type {SystemPackage[]} */
const packagesToUseDevices = [
  { debian: 'ibverbs-providers', fedora: 'libibverbs', library: 'libibverbs' },
  { debian: 'librdmacm1', fedora: 'librdmacm', library: 'librdmacm.so.1' },
  { debian: 'iproute2', fedora: 'iproute', program: 'rdma' },
];

/** @type {SystemPackage[]} */
const packagesForSoftRoce = [
  ...packagesToUseDevices,
  { debian: 'kmod', fedora: 'kmod', program: 'modprobe' },
];

/** @type {SystemPackage[]} */
const packagesToBoot = [
  { debian: 'qemu-system-x86', program: 'qemu-system-x86_64' },
  ...packagesToUseDevices,
  { debian: 'util-linux', fedora: 'util-linux', program: 'setpriv' },
];

/** @type {SystemPackage} */
const arm64Emulator = { debian: 'qemu-system-arm', program: 'qemu-system-aarch64' };

/** @type {SystemPackage[]} */
const packagesToBuildImage = [
  { debian: 'apt', program: 'apt-get' },
  { debian: 'gcc', fedora: 'gcc', program: 'gcc' },
  { debian: 'make', fedora: 'make', program: 'make' },
  { debian: 'kmod', program: 'depmod' },
  { debian: 'libelf1', library: 'libelf.so.1' },
  { debian: 'xz-utils', program: 'xz' },
];

/**
 * @param {string[]} folders
 * @param {string} name
 */
function findIn(folders, name) {
  return folders.map((folder) => path.resolve(folder, name)).find((file) => fs.existsSync(file));
}

/**
 * Searches PATH, then the system folders that an ordinary user's PATH leaves out.
 * @param {string} name
 */
function findProgram(name) {
  const folders = (process.env.PATH ?? '').split(':').filter(Boolean);
  return findIn([...folders, ...SYSTEM_PATH], name);
}

/** @param {SystemPackage} systemPackage */
function isInstalled({ program, file, library }) {
  if (program) return findProgram(program) !== undefined;
  if (library) return findIn(LIBRARY_PATH, library) !== undefined;
  return file !== undefined && fs.existsSync(file);
}

module.exports = {
  arm64Emulator,
  packagesForSoftRoce,
  packagesToBoot,
  packagesToBuildImage,
  findProgram,
  isInstalled,
};
