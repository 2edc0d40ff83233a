const { inChild, stopProcesses } = require('../support/processes');

afterEach(stopProcesses);

test('the OpenTelemetry example carries one trace through a call and a call within it', async () => {
  const scenario = async ({ rdmaChannel, failureOf }, paths) => {
    const [{ trace }, sdk, { traced }] = paths.map(require);
    const exporter = new sdk.InMemorySpanExporter();
    new sdk.NodeTracerProvider({
      spanProcessors: [new sdk.SimpleSpanProcessor(exporter)],
    }).register();
    const common = { host: '127.0.0.1', fallback: 'tcp' };
    const outer = traced(async (_, { channel }) => {
      await new Promise(setImmediate);
      await failureOf(channel.request('', { method: 'inner' }));
    });
    const inner = () => Promise.reject(new rdmaChannel.ReplyError('no'));
    const server = await rdmaChannel.listenChannels({ ...common, port: 0, onRequest: { outer } });
    const client = await rdmaChannel.connectChannel({
      ...common,
      ...{ port: server.address().port, onRequest: { inner } },
    });
    await trace
      .getTracer('test')
      .startActiveSpan('job', (span) =>
        client.request('', { method: 'outer' }).finally(() => span.end()),
      );
    await server.close();
    const spans = exporter.getFinishedSpans();
    const nameOf = (span) => span && `${span.name} ${span.kind}`;
    const parentOf = ({ parentSpanContext }) =>
      spans.find((each) => each.spanContext().spanId === parentSpanContext?.spanId);
    return spans.map((span) => [nameOf(span), nameOf(parentOf(span)), span.status.message]).sort();
  };
  const paths = [
    '@opentelemetry/api',
    '@opentelemetry/sdk-trace-node',
    '../../dist/examples/tracing',
  ];
  // Kind 1 is a server's span, and kind 2 a client's.
  expect(
    await inChild(
      scenario,
      paths.map((path) => require.resolve(path)),
    ),
  ).toEqual([
    ['inner 1', 'inner 2', 'no'],
    ['inner 2', 'outer 1', 'no'],
    ['job 0', null, null],
    ['outer 1', 'outer 2', null],
    ['outer 2', 'job 0', null],
  ]);
});
