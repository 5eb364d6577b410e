// Reaches the core's validate(), which the public API does not export.
const { poolOf } = require('../../dist/allocator.js');
const { native } = require('../../dist/binding/native.js');
const { defaultPool, pinnedPool } = require('../../dist/pools/shared-pools.js');

/** Checks the whole structure of an Allocator, of a device's default pool, or of the 'pinned' pool. */
function validate(target = 0) {
  if (target === 'pinned') native.validate(pinnedPool().pool.open());
  else native.validate((typeof target === 'number' ? defaultPool(target).pool : poolOf(target)).open());
}

module.exports = { validate };
