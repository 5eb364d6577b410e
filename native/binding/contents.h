// Every read or write of a JavaScript buffer's bytes begins here, which keeps two promises: bytes that nobody wrote are
// zero, and nothing changes an input under a run of a model.
#pragma once

#include "binding/thread_state.h"

namespace cuda_allocator::binding {

// A range of a slot's buffer. Each function throws std::out_of_range if it does not lie within that.
struct Range {
  std::uint32_t slot;
  Bytes offset;
  Bytes size;
  bool mayJoinGraph = false;  // the operation is one that a capture records, where others are refused
};

// Zeroes what nobody has written up to the range's end, in order on the buffer's stream.
Buffer prepareRead(ThreadState& state, const Range& range);

// Zeroes what nobody has written before the range. Throws InvalidState if a run reads any of it.
Buffer prepareWrite(ThreadState& state, const Range& range);
// Call once the write is queued, as one that fails must not uncover old bytes.
void noteWritten(ThreadState& state, const Range& range);

}  // namespace cuda_allocator::binding
