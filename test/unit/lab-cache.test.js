const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { rememberVerdict } = require('../../dist/lib/lab/accelerator');
const { cachedImage } = require('../../dist/lib/lab/image-cache');
const { recipeFor } = require('../../dist/lib/lab/recipe');

const recipe = recipeFor('6.12');
const fill = (folder) => fs.promises.writeFile(path.join(folder, 'initrd'), 'image');
let cache;

beforeEach(() => (cache = fs.mkdtempSync(path.join(os.tmpdir(), 'lab-cache-test-'))));
afterEach(() => fs.rmSync(cache, { recursive: true }));

test('an image is built once for each recipe', async () => {
  const build = jest.fn(fill);
  const image = await cachedImage(recipe, build, cache);
  expect(await cachedImage(recipe, build, cache)).toBe(image);
  expect(await cachedImage({ ...recipe, modules: ['dummy'] }, build, cache)).not.toBe(image);
  expect(build).toHaveBeenCalledTimes(2);
});

test('builds that race agree on one whole image', async () => {
  const [first, second] = await Promise.all([1, 2].map(() => cachedImage(recipe, fill, cache)));
  expect(second).toBe(first);
  expect(fs.readdirSync(cache)).toEqual([path.basename(first)]);
  expect(fs.readdirSync(first)).toEqual(['initrd']);
});

test('a failed build leaves nothing', async () => {
  const failHalfway = (folder) => fill(folder).then(() => Promise.reject(new Error('disk full')));
  await expect(cachedImage(recipe, failHalfway, cache)).rejects.toThrow('disk full');
  expect(fs.readdirSync(cache)).toEqual([]);
});

test('the verdict on KVM holds until the host reboots', async () => {
  const file = path.join(cache, 'accelerator');
  expect(await rememberVerdict(file, 'first-boot', async () => 'tcg')).toBe('tcg');
  expect(await rememberVerdict(file, 'first-boot', async () => 'kvm')).toBe('tcg');
  expect(await rememberVerdict(file, 'second-boot', async () => 'kvm')).toBe('kvm');
});
