/** `npm run lab`, which is `node-rdma lab`. */
import { runAsProcess } from '../lib/cli/process';

void runAsProcess(['lab', ...process.argv.slice(2)]);
