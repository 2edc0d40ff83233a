import { addSoftRoce, SOFT_ROCE } from '../lab/soft-roce';
import type { Command } from './command';
import { Exit } from './exit';

export const softRoce: Command = {
  name: 'soft-roce',
  summary: 'Add a software RDMA device to this machine, as on a CI runner',
  description:
    'Add the Soft-RoCE device rxe0 at 192.0.2.1, on a link that leads nowhere, and print that\n' +
    'address. It installs missing packages with apt and loads kernel modules, as root or by sudo.',
  usage: [''],
  operands: '',
  options: {},
  examples: [''],
  exitStatuses: '0 the device is ready, 1 it could not be added, 2 wrong usage',

  async run(_, { terminal, signal }) {
    await addSoftRoce({ signal, report: (command) => terminal.complain(`$ ${command}`) });
    terminal.print(SOFT_ROCE.address);
    return Exit.success;
  },
};
