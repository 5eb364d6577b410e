// How each binary is compiled: the variables that node-gyp and prebuildify read.
const { execFileSync } = require('node:child_process');
const { copyFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');

/**
 * Fetches a compiler, and leaves in the staging folder whatever else the build needs.
 * @typedef {(stage: string, output: string) => Record<string, string>} Toolchain
 */

/** @type {(file: string, ...args: string[]) => string} */
const run = (file, ...args) => execFileSync(file, args, { encoding: 'utf8', stdio: ['inherit', 'pipe', 'inherit'] });

/** @type {(name: string, ...args: string[]) => string} */
const script = (name, ...args) => run('bash', join(__dirname, '..', name), ...args).trim();

/** @type {(compiler: string, linkFlags: string) => Record<string, string>} */
const gcc = (compiler, linkFlags) => ({
  CXX: `'${compiler}'`,
  LINK: `'${compiler}'`,
  LDFLAGS: `-s -static-libstdc++ -static-libgcc ${linkFlags}`,
});

/** @type {(name: string, triple: string) => Toolchain} */
const linux = (name, triple) => (stage) => {
  const compiler = join(script('toolchain.sh', name), 'bin', `${triple}-g++`);
  // conda-forge's GCC adds an RPATH to its own folder, unless its link rule is replaced.
  const specs = join(stage, 'no-rpath.specs');
  writeFileSync(specs, /^\*link_command:\n(.+\n)+/m.exec(run(compiler, '-dumpspecs'))?.[0] ?? '');
  // Hidden, so that our libstdc++ and the host's never stand in for each other.
  return gcc(compiler, `-specs='${specs}' -Wl,--exclude-libs,ALL`);
};

/** @type {Toolchain} */
function windows(stage, output) {
  script('install-tools.sh', 'g++-mingw-w64-x86-64-posix');
  const compiler = 'x86_64-w64-mingw32-g++-posix';
  const { js_native_api_symbols, node_api_symbols } = require('node-api-headers').symbols.v8;
  const names = [...js_native_api_symbols, ...node_api_symbols];
  writeFileSync(join(stage, 'node-api.inc'), names.map((name) => `NODE_API(${name})\n`).join(''));
  const imports = join(stage, 'windows-imports.o');
  run(compiler, '-O2', '-I', stage, '-c', join(__dirname, 'windows-imports.cpp'), '-o', imports);
  // MinGW's runtime is linked in, and its licences ask for their notices to go with it.
  copyFileSync('/usr/share/doc/mingw-w64-common/copyright', join(output, 'mingw-w64-notices.txt'));
  return { ...gcc(compiler, `-static '${imports}'`), GYP_DEFINES: 'mingw=1' };
}

/** The binaries that are published. Each is built on x64 Linux. @type {Record<string, Toolchain>} */
const RELEASE = {
  'linux-x64': linux('gcc-x64', 'x86_64-conda-linux-gnu'),
  'linux-arm64': linux('gcc-arm64', 'aarch64-conda-linux-gnu'),
  'win32-x64': windows,
};

module.exports = { RELEASE };
