// The server sends every message back. The client sends its arguments and prints the replies.
import { connect, type Connection, listen } from 'node-rdma';
import { run } from './command-line';

const queuePair = { messages: { size: 4096, count: 16 } };

async function echo(conn: Connection): Promise<void> {
  await conn.accept();
  for await (const { data } of conn.messages()) await conn.send(data);
}

async function server(host: string, port: number): Promise<void> {
  await using listener = await listen({ host, port, queuePair });
  console.log(`listening on port ${listener.address().port}`);
  for await (const conn of listener) echo(conn).catch(console.error);
}

async function client(host: string, port: number, ...words: string[]): Promise<void> {
  await using conn = await connect({ host, port, queuePair });
  for (const word of words) {
    await conn.send(Buffer.from(word));
    for await (const { data } of conn.messages()) {
      console.log(data.toString());
      break;
    }
  }
}

run({ server, client }, '[WORD...]');
