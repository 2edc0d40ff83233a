/** The part of the channel's suite about streams. */
const { createHash } = require('node:crypto');
const { once } = require('node:events');
const { Readable, Writable } = require('node:stream');
const { finished, pipeline } = require('node:stream/promises');
const { codeOf, echo, upTo, whenStill } = require('./channels');
const { eventually, failureOf, patternOf, rdmaChannel, sized, sleep } = require('./toolkit');

const [KiB, MiB] = [1 << 10, 1 << 20];
const textOf = async (stream) => String(Buffer.concat(await stream.toArray()));
const sinkInto = (chunks) =>
  new Writable({ write: (chunk, _, done) => done(void chunks.push(chunk)) });

function streams(kit, testOnce) {
  testOnce(
    'a stream that was read to its end throws nothing when its channel then fails',
    async () => {
      const onStream = (stream) => (stream.end('all'), new Promise(() => {}));
      const { client } = await kit.pair({ onStream });
      const stream = client.openStream().end();
      expect(await textOf(stream)).toBe('all');
      client.destroy();
      await eventually(() => stream.closed);
      expect(stream.errored.code).toBe('ERR_RDMA_CLOSED');
    },
  );

  testOnce(
    'a ReplyError reaches the caller although a loop or a pipeline has destroyed the stream',
    async () => {
      const refuse = (code) => Promise.reject(new rdmaChannel.ReplyError('no', { code }));
      const onStream = {
        async loop(stream) {
          for await (const { length } of stream) await refuse(`HAS_${length}`);
        },
        pipe: (stream) =>
          pipeline(require('node:fs').createReadStream('/no/such/file'), stream).catch(({ code }) =>
            refuse(code),
          ),
      };
      const { client, server } = await kit.pair({ onStream });
      const codeFor = async (method) =>
        (await failureOf(textOf(client.openStream({ method }).end('?')))).remoteCode;
      expect([await codeFor('loop'), await codeFor('pipe')]).toEqual(['HAS_1', 'ENOENT']);
      expect(server.stats()).toMatchObject({ handlerErrors: 0, unanswered: 0 });
    },
  );

  testOnce('a stream ends with its handler, after pipelines that have left it open', async () => {
    async function onStream(stream) {
      await textOf(stream);
      for (const part of ['one ', 'two'])
        await pipeline(Readable.from([part]), stream, { end: false });
    }
    const { client } = await kit.pair({ onStream });
    expect(await textOf(client.openStream().end('?'))).toBe('one two');
  });

  test('a stream carries bytes both ways, and each side ends by itself', async () => {
    async function onStream(stream, { method, headers }) {
      const hash = createHash('sha1');
      for await (const chunk of stream) hash.update(chunk);
      await sleep(1);
      stream.end([method, headers.name, hash.digest('hex')].join());
    }
    const { server, client } = await kit.pair({ onStream: { put: onStream } });
    const chunks = [1, 0, 70 * KiB, 3, sized(600 * KiB, 8 * MiB)].map((size) =>
      patternOf(size, size),
    );
    const stream = client.openStream({ method: 'put', headers: { name: 'file' } });
    await pipeline(Readable.from(chunks), stream);
    const hash = createHash('sha1').update(Buffer.concat(chunks)).digest('hex');
    expect(await textOf(stream)).toBe(`put,file,${hash}`);
    await eventually(() => stream.closed);
    expect([stream.errored, client.stats().pending]).toEqual([null, 0]);
    expect(server.stats()).toMatchObject({ running: 0, bufferedBytes: 0, unanswered: 0 });
  });

  testOnce(
    'a pipeline in one direction ends the whole stream, whichever side opened it',
    async () => {
      const stored = [];
      const onStream = {
        put: (stream) => pipeline(stream, sinkInto(stored)),
        get: (stream) => pipeline(Readable.from(stored), stream),
      };
      const { client, peer } = await kit.pair({ onStream }, { onStream });
      for (const channel of [client, peer]) {
        stored.length = 0;
        const upload = channel.openStream({ method: 'put' });
        await finished(upload.end('contents').resume());
        const got = [];
        await pipeline(channel.openStream({ method: 'get' }), sinkInto(got));
        expect(got.join('')).toBe('contents');
      }
      await client.close({ timeout: 60_000 });
      expect([await client.closed, await peer.closed]).toEqual([undefined, undefined]);
    },
  );

  testOnce('a handler that has ended its side still reads', async () => {
    let heard;
    const onStream = (stream) => void (heard = textOf(stream.end('done')));
    const { client } = await kit.pair({ onStream });
    const stream = client.openStream();
    expect(await textOf(stream)).toBe('done');
    await finished(stream.end('late'));
    expect(await heard).toBe('late');
  });

  test('a stream that nobody reads holds up its own writer, and nothing else', async () => {
    const idle = [];
    const onStream = {
      idle: (stream) => void idle.push(stream),
      echo: (stream) => stream.pipe(stream),
    };
    const { client, peer } = await kit.pair({ ...echo, onStream });
    let written = 0;
    const source = Readable.from(upTo(30).values(), { highWaterMark: 0 }).map(
      () => (written++, Buffer.alloc(64 * KiB)),
    );
    const stream = client.openStream({ method: 'idle' });
    const piped = Promise.all([pipeline(source, stream), finished(stream.resume())]);
    expect(await textOf(client.openStream({ method: 'echo' }).end('passes'))).toBe('passes');
    expect(String(await client.request('too'))).toBe('too');
    expect(await whenStill(peer, () => written)).toBeLessThan(24);
    expect(peer.stats().bytesReceived).toBe('passes'.length + 'too'.length);
    const [chunks] = await Promise.all([idle[0].end().toArray(), piped]);
    expect(Buffer.concat(chunks).length).toBe(30 * 64 * KiB);
  });

  testOnce("a handler's failure is the stream's error, and never looks like an end", async () => {
    const { ReplyError } = rdmaChannel;
    const afterSome = (end) => (stream) => stream.write('some', () => end(stream));
    const onStream = {
      meant: () => Promise.reject(new ReplyError('no such file', { code: 'NOT_FOUND' })),
      throws() {
        throw new Error('secret');
      },
      fails: afterSome((stream) => stream.destroy(new Error('secret'))),
      stops: afterSome((stream) => stream.destroy()),
    };
    const { server, client } = await kit.pair({ onStream });
    const reported = [];
    server.on('handlerError', ({ message }, { method }) => reported.push([method, message]));
    const errors = [];
    for (const method of [...Object.keys(onStream), 'other']) {
      errors.push(await failureOf(textOf(client.openStream({ method }))));
    }
    expect(
      errors.map(({ code, remoteCode, message }) => [code, remoteCode, /secret/.test(message)]),
    ).toEqual(
      ['NOT_FOUND', undefined, undefined, undefined, 'UNKNOWN_METHOD'].map((each) => [
        'ERR_RDMA_REMOTE',
        each,
        false,
      ]),
    );
    expect(reported).toEqual([
      ['throws', 'secret'],
      ['fails', 'secret'],
    ]);
  });

  testOnce(
    "a destroy, an abort, a timeout and a lost connection each fail the handler's stream",
    async () => {
      const outcomes = [];
      const onStream = (stream, { signal }) =>
        pipeline(stream, sinkInto([])).catch((error) => {
          outcomes.push([
            error.code === 'ERR_RDMA_DISCONNECTED' ? error.code : error.name,
            signal.aborted,
          ]);
          throw error;
        });
      const { server, client } = await kit.pair({ onStream });
      const stop = new AbortController();
      const endings = [
        [{}, (stream) => stream.destroy(new RangeError('mine')), 'mine'],
        [{ signal: stop.signal }, () => stop.abort(), 'aborted'],
        [{ timeout: 1500 }, () => {}, 'timed out'],
        [{}, () => client.destroy(), 'closed'],
      ];
      for (const [index, [options, end, message]] of endings.entries()) {
        const stream = client.openStream(options);
        const failed = once(stream, 'error');
        await new Promise((resolve) => stream.write('x', resolve));
        end(stream);
        expect((await failed)[0].message).toMatch(message);
        await eventually(() => outcomes.length > index);
      }
      expect(outcomes).toEqual([
        ...upTo(3).map(() => ['AbortError', true]),
        ['ERR_RDMA_DISCONNECTED', true],
      ]);
      expect(server.stats()).toMatchObject({ handlerErrors: 0, running: 0 });
      expect(await codeOf(textOf(client.openStream()))).toBe('ERR_RDMA_CLOSED');
      expect(() => client.openStream({ into: 1 })).toThrow(/no option 'into'/);
    },
  );

  testOnce(
    'a client whose unread streams hold the limit gets no more of them, and can still call',
    async () => {
      const onStream = (stream) => void stream.write(Buffer.alloc(100 * KiB));
      const { client } = await kit.pair({ ...echo, onStream, maxBufferedBytes: 300 * KiB });
      const [first] = upTo(2).map(() => client.openStream().on('error', () => {}));
      expect((await failureOf(textOf(client.openStream()))).remoteCode).toBe('OVERLOADED');
      expect(String(await client.request('passes'))).toBe('passes');
      first.destroy();
      await once(
        client.openStream().on('error', () => {}),
        'data',
      );
    },
  );

  testOnce('bytes that a handler ends without reading are an error to their writer', async () => {
    const { client } = await kit.pair({ onStream: async (stream) => void stream.end() });
    const source = Readable.from([Buffer.alloc(10)]);
    expect((await failureOf(pipeline(source, client.openStream()))).message).toMatch(
      /reads no more/,
    );
  });
}

module.exports = { streams };
