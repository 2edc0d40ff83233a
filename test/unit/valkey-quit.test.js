const { Quit } = require('../../dist/lib/net/valkey/quit');
const { seededRandom } = require('../support/toolkit');

const command = (...words) =>
  `*${words.length}\r\n${words.map((word) => `$${word.length}\r\n${word}\r\n`).join('')}`;

/** Feeds `text` to `rewrite` in pieces of random lengths, until `isDone`. */
function inPieces(text, random, rewrite, isDone = () => false) {
  let result = '';
  for (let at = 0, end; at < text.length && !isDone(); at = end) {
    end = at + 1 + Math.floor(random() ** 3 * 100);
    result += rewrite(Buffer.from(text.slice(at, end)));
  }
  return result;
}

test.each([command('quit'), command('QUIT'), 'Quit\r\n', 'quit\n'])(
  '%j is replaced wherever the bytes are cut, and no value passes for it or its answer',
  (form) => {
    const random = seededRandom(7);
    const commands = `${command('set', 'quit', `\r\n${form}`)}PING quit\r\n\r\n${command('quitter')}`;
    const replies = `+OK\r\n$44\r\n-ERR unknown command 'node-rdma-quit-00'\r\n-ERR unknown command 'quitter'\r\n`;
    for (let run = 0; run < 200; run++) {
      const quit = new Quit();
      const sent = inPieces(`${commands}${form}PING\r\n`, random, (it) => quit.rewriteCommands(it));
      const name = sent.slice(commands.length, -2);
      expect([sent.slice(0, commands.length), name]).toEqual([
        commands,
        expect.stringMatching(/^node-rdma-quit-[0-9a-f]{32}$/),
      ]);
      const said = `${replies}-ERR unknown command '${name}', with args beginning with: \r\n`;
      const rewrite = (it) => quit.rewriteReplies(it);
      expect(inPieces(said, random, rewrite, () => quit.isAnswered)).toBe(`${replies}+OK\r\n`);
    }
  },
);

test('once replies may be turned off, QUIT goes to the server', () => {
  const commands = command('CLIENT', 'REPLY', 'OFF') + command('quit');
  expect(String(new Quit().rewriteCommands(Buffer.from(commands)))).toBe(commands);
});
