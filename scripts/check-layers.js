// Fails on a cycle of imports or includes, and on one that points up the table below. Type imports and lazy `require`s
// count. Usage: node scripts/check-layers.js [ROOT]
const { readdirSync, readFileSync } = require('node:fs');
const { join, posix, sep } = require('node:path');

/**
 * From the top down. A file may use its own layer and those of lower rows, but no other layer of its own row.
 * `folder/*` is the files directly in a folder, and `folder/**` has its subfolders too. The first match counts.
 * @type {string[][]}
 */
const LAYERS = [
  ['lib/cli/**'],
  ['lib/transformers.ts'],
  ['lib/transformers/*'],
  ['lib/index.ts', 'lib/addon.ts', 'lib/metrics.ts', 'lib/onnxruntime.ts'],
  ['lib/onnxruntime/*'],
  ['lib/*'],
  ['lib/buffers/*'],
  ['lib/observe/*'],
  ['lib/lifetime/*', 'lib/streams/*'],
  ['lib/pools/*'],
  ['lib/binding/*'],
  ['lib/common/*'],

  ['native/units/*'],
  ['native/binding/*'],
  ['native/c_api/*', 'native/onnxruntime/*', 'native/raw_driver/*'],
  ['native/runtime/*'],
  ['native/core/*'],
  ['native/core/relocate/*', 'native/core/grow/*'],
  ['native/core/release/*'],
  ['native/core/state/*'],
  ['native/core/policy/*'],
  ['native/core/aliases/*'],
  ['native/core/streams/*'],
  ['native/core/memory/*'],
  ['native/core/blocks/*'],
  ['native/core/support/*'],
  ['native/backend/*'],
  ['native/include/*', 'native/kernels/*'],
];

const SOURCE = /\.(ts|h|cpp|cu)$/;
const IMPORT = /\b(?:from|import|require)\s*\(?\s*['"](\.[^'"]*)['"]/g;
const INCLUDE = /^\s*#\s*include\s*["<]([^">]+)[">]/gm;

/** @typedef {Map<string, string[]>} Graph the files that each file uses, by their paths from the root */

/** @type {(file: string, text: string) => (string[])[]} for each import or include, the paths that it could mean */
function namedPaths(file, text) {
  const beside = (/** @type {string} */ name) => posix.join(posix.dirname(file), name);
  return file.endsWith('.ts')
    ? [...text.matchAll(IMPORT)].map(([, name]) => [beside(`${name.replace(/\.[jt]s$/, '')}.ts`)])
    : [...text.matchAll(INCLUDE)].map(([, name]) => [beside(name), posix.join('native', name)]);
}

/** @type {(root: string) => Graph} */
function readGraph(root) {
  const files = ['lib', 'native']
    .flatMap((top) => readdirSync(join(root, top), { recursive: true }).map((name) => join(top, name)))
    .filter((file) => SOURCE.test(file))
    .map((file) => file.replaceAll(sep, '/'))
    .sort();
  const usedBy = (/** @type {string} */ file) =>
    namedPaths(file, readFileSync(join(root, file), 'utf8')).flatMap(
      (paths) => paths.find((path) => files.includes(path)) ?? [],
    );
  return new Map(files.map((file) => [file, [...new Set(usedBy(file))]]));
}

/** @type {(file: string) => { name: string, row: number } | undefined} */
function layerOf(file) {
  const matches = (/** @type {string} */ name) =>
    name.endsWith('**') ? file.startsWith(name.slice(0, -2)) : name === file || name === `${posix.dirname(file)}/*`;
  return LAYERS.flatMap((names, row) => names.map((name) => ({ name, row }))).find(({ name }) => matches(name));
}

/** @type {(graph: Graph) => string[]} */
function findMisplaced(graph) {
  return [...graph].flatMap(([file, used]) => {
    const own = layerOf(file);
    if (!own) return [`${file} is in no layer. Add its folder to scripts/check-layers.js.`];
    return used.flatMap((target) => {
      const other = layerOf(target);
      const allowed = !other || other.name === own.name || other.row > own.row;
      return allowed ? [] : [`${file} uses ${target}, but ${other.name} is not below ${own.name}`];
    });
  });
}

/** @type {(graph: Graph) => string[]} */
function findCycles(graph) {
  /** @type {string[]} */
  const cycles = [];
  /** @type {Set<string>} */
  const visited = new Set();
  /** @type {(file: string, path: string[]) => void} */
  const visit = (file, path) => {
    if (path.includes(file)) cycles.push(`Cycle: ${[...path.slice(path.indexOf(file)), file].join(' -> ')}`);
    if (visited.has(file)) return;
    visited.add(file);
    for (const target of graph.get(file) ?? []) visit(target, [...path, file]);
  };
  for (const file of graph.keys()) visit(file, []);
  return cycles;
}

/** @type {(graph: Graph) => string[]} */
function findUncompiled(graph) {
  const isUnit = (/** @type {string} */ file) => file.startsWith('native/units/');
  const compiled = [...graph].flatMap(([file, used]) => (isUnit(file) ? [file, ...used] : []));
  if (compiled.length === 0) return [];
  const missing = [...graph.keys()].filter((file) => file.endsWith('.cpp') && !compiled.includes(file));
  return missing.map((file) => `${file} is never compiled. Include it in a file of native/units/.`);
}

const graph = readGraph(process.argv[2] ?? join(__dirname, '..'));
const problems = [...findMisplaced(graph), ...findCycles(graph), ...findUncompiled(graph)];
for (const problem of problems) console.error(problem);
process.exitCode = problems.length > 0 ? 1 : 0;
