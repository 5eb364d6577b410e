// What every exported call goes through: the lock, the counters, the log and injected faults.
#pragma once

#include <string_view>
#include <type_traits>

#include "../../native/backend/cost_model.h"
#include "capture.h"

namespace sim {

namespace cost_model = cuda_allocator::cost_model;

enum Trait : unsigned {
  kPlain = 0,
  kBeforeInit = 1,     // legal without cuInit
  kAlwaysApplies = 2,  // takes effect even when made to fail
  kNeedsContext = 4,
  kSeesStickyError = 8,  // needs no context, but fails under a poisoned one
  kUnsafeInCapture = 16,
  kMayWait = 32,
};

struct Fault {
  std::string name;  // empty for any call
  uint64_t skip;
  int64_t times;  // negative for ever
  CUresult code;
};

// What simReset clears.
struct Ledger {
  std::map<std::string_view, uint64_t> calls;
  std::unordered_map<int, uint64_t> hostWaits;  // by thread
  uint64_t totalCalls = 0;
  uint64_t handleOperations = 0;
  uint64_t transferredBytes = 0;
  double modelledMicros = 0;
  bool logging = false;
  std::vector<SimLogEntry> log;
  std::vector<Fault> faults;
  bool faultFired = false;
};

inline Ledger& ledger() { return immortal<Ledger>(); }

// Also catches up with the clock, so that no answer depends on when the timer thread gets to run.
std::unique_lock<std::mutex> lockDriver();

void initialize();
// The sticky errors that only a new process recovers from. A failed assertion ends just its context.
bool endsProcess(int code);
void poison(int faulted, CUresult code);
void countHostWait();
void countHandleOperations(uint64_t count);
void charge(cost_model::Cost cost, uint64_t bytes);

CUresult runCall(const char* name, unsigned traits, const std::function<CUresult()>& body);

// The body returns nothing or a result, and may throw a Failure.
template <class Body>
CUresult call(const char* name, unsigned traits, Body body) {
  return runCall(name, traits, [&body]() -> CUresult {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return CUDA_SUCCESS;
    } else {
      return body();
    }
  });
}

}  // namespace sim
