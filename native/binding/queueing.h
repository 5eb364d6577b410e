// Allocations that wait their turn.
#pragma once

#include "binding/glue.h"

namespace cuda_allocator::binding {

void exportQueueing(Exports& exports);

}  // namespace cuda_allocator::binding
