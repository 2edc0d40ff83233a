const { ROOT, samplesIn } = require('../support/manual');
const { anyDevice, start } = require('../support');

const programs = samplesIn('README.md').map(({ code }) => code);

anyDevice(({ host }) => {
  test.each(programs.map((_, i) => i + 1))(
    "the README's program %d prints hello",
    async (number) => {
      const program = start([process.execPath, '--input-type=module', '-', host], { cwd: ROOT });
      program.child.stdin.end(programs[number - 1]);
      expect(await program.exited).toMatchObject({ code: 0, stdout: 'hello\n', stderr: '' });
    },
  );
});
