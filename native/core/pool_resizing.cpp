// The calls of Pool for blocks that change their length in place.
#include "core/memory/sources.h"
#include "core/miss.h"
#include "core/pool.h"
#include "core/resizing.h"

namespace cuda_allocator {

Block* Pool::allocateResizable(Bytes bytes, Bytes maxBytes, const std::shared_ptr<Stream>& stream) {
  if (bytes > maxBytes) throw std::out_of_range("Expected maxByteLength to be at least the size");
  if (maxBytes > kLargestSize) throw std::out_of_range("Expected maxByteLength to be at most 128 TiB");
  if (maxBytes == 0) return allocate(0, stream);
  auto uses = std::make_unique<OtherUses>(OtherUses{.maxBytes = maxBytes});
  const bool named = stream && !stream->isDefault();
  Block* block = nullptr;
  try {
    block = serveMiss(std::max<Bytes>(bytes, 1), named ? stream : nullptr,
                      {.maxBytes = maxBytes, .forGraph = isForGraph(stream)});
  } catch (const NoAddresses&) {
    if (maxBytes > counters().limitBytes) throw;
    block = allocate(maxBytes, stream);  // all at once, as on segments
  }
  const auto state = state_.lock();
  block->uses = uses.release();
  setLength(*state, *block, bytes);
  return block;
}

void Pool::resize(Block* block, Bytes length) {
  if (length > maxBytesOf(*block)) {
    throw std::out_of_range("Expected size to be at most the buffer's maxByteLength, " +
                            std::to_string(maxBytesOf(*block)) + ", received " + std::to_string(length));
  }
  if (length == block->requested()) return;
  if (!block->uses || block->uses->maxBytes == 0) throw std::out_of_range("Expected a buffer with a maxByteLength");
  const Access awake(*this);
  const Bytes size = sizeForLength(length);
  const std::shared_ptr<Stream> stream = state_.lock()->layout.lanes[block->lane].stream;
  if (isForGraph(stream)) moveToGraphLane(*state_.lock(), *block);
  // Without virtual memory the block has had its greatest size from the start.
  if (block->sizeClass != SizeClass::Resizable || size == block->size) return setLength(*state_.lock(), *block, length);
  if (size < block->size) {
    shrink(state_, *block, length);
    return wakeIfNeeded();
  }
  if (extendFromCache(*state_.lock(), *block, length)) return;
  serveMiss(size - block->size, nullptr, {.extends = block, .newLength = length});
}

}  // namespace cuda_allocator
