// Next.js, Nuxt and Vercel deploy only the files that @vercel/nft finds.
const fs = require('node:fs');
const path = require('node:path');
const { OWN_BUILD, PREBUILD, checkout, stagePackage } = require('./staging');

const stage = stagePackage();

const TRACE = `require('${checkout}/node_modules/@vercel/nft').nodeFileTrace(['main.js'])
  .then(({ fileList }) => console.log(JSON.stringify([...fileList])))`;

test.each([PREBUILD, OWN_BUILD])('a traced copy of a program loads %s', (addon) => {
  const project = stage.emptyProject();
  expect(project.run(['npm', 'install', '--offline', ...stage.tarballs()]).status).toBe(0);
  if (addon !== PREBUILD) fs.cpSync(project.file(PREBUILD), project.file(addon));
  fs.writeFileSync(path.join(project.folder, 'main.js'), "require('node-rdma');");
  const files = JSON.parse(project.run([process.execPath, '-e', TRACE]).stdout);
  const traced = stage.emptyProject();
  for (const file of files) {
    fs.cpSync(path.join(project.folder, file), path.join(traced.folder, file));
  }
  expect(traced.use()).toEqual({ addon });
  expect(files.filter((file) => /simulator|\/(docs|native)\//.test(file))).toEqual([]);
});
