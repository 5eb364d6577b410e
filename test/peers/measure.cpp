// Measures one allocator (peer.h) and prints JSON. Every experiment runs in a fresh fork.
// kUsage lists the experiments, and docs/performance.md defines the measures.
// A trace is the array of Event that scripts/peers/traces.js writes.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "peer.h"

namespace {

constexpr const char* kUsage =
    "usage: CONFIG (memory TRACE | held TRACE | warm TRACE | hot | churn | miss HOLES | tail | streams MIB idle|busy)";
constexpr double kMiB = 0x1p20;
constexpr double kGiB = 0x1p30;
constexpr double kAmple = 1024 * kGiB;
constexpr double kLargestCard = 80 * kGiB;
constexpr int kPasses = 12;

std::string config;

[[noreturn]] void die(const std::string& why) {
  std::cerr << config << ": " << why << '\n';
  _exit(1);
}

double cpuNanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (static_cast<double>(now.tv_sec) * 1e9) + static_cast<double>(now.tv_nsec);
}

template <class Experiment>
auto inFreshProcess(double capacity, Experiment experiment) {
  using Result = decltype(experiment());
  static auto* result =
      static_cast<Result*>(mmap(nullptr, sizeof(Result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const pid_t child = fork();
  if (child == 0) {
    std::thread([] {}).join();  // glibc skips atomics until a second thread exists; CUDA and Node have several
    peer::open(config, static_cast<std::uint64_t>(capacity));
    *result = experiment();
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
    die("crashed at capacity " + std::to_string(capacity));
  return *result;
}

enum class Op : std::uint32_t { Alloc, Free, EndOfIteration, EndOfTrace };

struct Event {
  std::uint64_t bytes;
  std::uint32_t slot;
  Op op;
};

enum class OnPressure : std::uint8_t { Fail, Compact };

// After EndOfTrace come the frees of whatever the trace left live.
class Trace {
 public:
  explicit Trace(const std::string& path) {
    std::ifstream in(path, std::ios::binary);
    std::uint64_t live = 0;
    for (Event event{}; in.read(reinterpret_cast<char*>(&event), sizeof event);) {
      if (event.op == Op::EndOfIteration) marks.push_back(events_.size());
      if (event.op == Op::EndOfTrace) {
        length = events_.size();
        liveAtEnd = static_cast<double>(live);
      }
      if (event.op > Op::Free) continue;
      events_.push_back(event);
      slots_.resize(std::max<std::size_t>(slots_.size(), event.slot + 1));
      live = event.op == Op::Alloc ? live + event.bytes : live - event.bytes;
      peakLive = std::max(peakLive, static_cast<double>(live));
    }
    if (length == 0) die(path + " has no events");
  }

  bool play(std::size_t from, std::size_t to, OnPressure onPressure = OnPressure::Fail) {
    for (const Event *event = &events_[from], *end = events_.data() + to; event < end; event++) {
      if (event->op == Op::Free) {
        peer::free(slots_[event->slot]);
      } else if ((slots_[event->slot] = peer::alloc(event->bytes)) == nullptr) {
        if (onPressure == OnPressure::Fail || !peer::compact()) return false;
        if ((slots_[event->slot] = peer::alloc(event->bytes)) == nullptr) return false;
      }
    }
    return true;
  }
  std::size_t lengthWithFrees() const { return events_.size(); }

  std::size_t length = 0;
  std::vector<std::size_t> marks;
  double peakLive = 0;
  double liveAtEnd = 0;

 private:
  std::vector<Event> events_;
  std::vector<void*> slots_;
};

struct Run {
  bool completed;
  peer::Usage warm;  // after five iterations
  peer::Usage end;
};

Run runAt(Trace& trace, double capacity) {
  return inFreshProcess(capacity, [&] {
    const std::size_t warm = trace.marks.size() > 5 ? trace.marks[4] : 0;
    Run run{trace.play(0, warm), peer::usage(), {}};
    run.completed = run.completed && trace.play(warm, trace.length);
    run.end = peer::usage();
    return run;
  });
}

// The smallest common GPU with 15% to spare.
double cardFor(const Trace& trace) {
  const double needed = trace.peakLive * 1.15;
  for (const double gibibytes : {8, 12, 16, 24, 40, 48})
    if (gibibytes * kGiB >= needed) return gibibytes * kGiB;
  return std::ceil(needed / kLargestCard) * kLargestCard;
}

bool completesEveryPass(Trace& trace, double capacity, OnPressure onPressure) {
  return inFreshProcess(capacity, [&] {
    for (int pass = 0; pass < kPasses; pass++)
      if (!trace.play(0, trace.lengthWithFrees(), onPressure)) return false;
    return true;
  });
}

// Completing is not monotonic in capacity: find the lowest success on a grid, then bisect below it, to 0.25%.
// Returns a multiple of the peak live bytes.
double smallestDevice(Trace& trace, OnPressure onPressure) {
  const auto completes = [&](double ratio) { return completesEveryPass(trace, trace.peakLive * ratio, onPressure); };
  const std::vector<double> grid = {1.01, 1.02, 1.03, 1.05, 1.075, 1.1, 1.15, 1.2, 1.25, 1.3, 1.4, 1.5, 1.75, 2};
  double low = 1;
  double high = grid[0];
  for (std::size_t next = 1; !completes(high); next++) {
    if (trace.peakLive * high > kAmple) die("fails even on an ample device");
    low = high;
    high = next < grid.size() ? grid[next] : 2 * high;
  }
  while (high / low > 1.0025) {
    const double middle = std::sqrt(low * high);
    (completes(middle) ? high : low) = middle;
  }
  return high;
}

// Bytes that the driver still holds at the end of a trace, on the largest card. Empty if the trace does not complete.
struct Held {
  std::optional<double> afterEmptyCache;
  std::optional<double> afterCompact;
};

Held heldAtEnd(Trace& trace) {
  return inFreshProcess(std::max(kLargestCard, cardFor(trace)), [&] {
    Held held;
    if (!trace.play(0, trace.length)) return held;
    peer::emptyCache();
    held.afterEmptyCache = static_cast<double>(peer::usage().bytes);
    if (peer::compact()) held.afterCompact = static_cast<double>(peer::usage().bytes);
    return held;
  });
}

using Figure = std::optional<double>;

Figure onlyIf(bool known, double value) { return known ? Figure(value) : std::nullopt; }
Figure mebibytesOver(Figure bytes, double base) { return bytes ? Figure((*bytes - base) / kMiB) : std::nullopt; }

void printJson(const std::vector<std::pair<const char*, Figure>>& fields) {
  const char* separator = "{";
  for (const auto& [name, value] : fields)
    std::cout << std::exchange(separator, ",") << '"' << name << "\":" << (value ? std::to_string(*value) : "null");
  std::cout << "}\n";
}

void printMemory(Trace& trace) {
  const Run card = runAt(trace, cardFor(trace));
  const Run tight = runAt(trace, trace.peakLive * 1.1);
  const Held held = heldAtEnd(trace);
  const auto lateCalls = static_cast<double>(card.end.calls - card.warm.calls);
  printJson({
      {"smallestDevice", smallestDevice(trace, OnPressure::Fail)},
      {"smallestCompacting", held.afterCompact ? Figure(smallestDevice(trace, OnPressure::Compact)) : std::nullopt},
      {"reserved", onlyIf(card.completed, static_cast<double>(card.end.peakBytes) / trace.peakLive)},
      {"cardMs", onlyIf(card.completed, card.end.modelledMicros / 1000)},
      {"tightMs", onlyIf(tight.completed, tight.end.modelledMicros / 1000)},
      {"idleMiB", mebibytesOver(held.afterEmptyCache, trace.liveAtEnd)},
      {"idleCompactedMiB", mebibytesOver(held.afterCompact, trace.liveAtEnd)},
      {"callsAfterFive", onlyIf(card.completed && trace.marks.size() > 5, lateCalls)},
  });
}

void printHeld(Trace& trace) {
  const Held held = heldAtEnd(trace);
  printJson({
      {"liveMiB", trace.liveAtEnd / kMiB},
      {"heldMiB", mebibytesOver(held.afterEmptyCache, 0)},
      {"heldCompactedMiB", mebibytesOver(held.afterCompact, 0)},
  });
}

// 64 requests in flight, each with one buffer of up to `largest` bytes on a stream of its own. A busy request has work
// running from its allocation until just before its free.
void printManyStreams(double largest, bool busy) {
  struct Served {
    bool completed;
    double peakLive;
    peer::Usage usage;
  };
  const Served served = inFreshProcess(kLargestCard, [&] {
    std::mt19937 random(1);
    std::vector<std::pair<void*, double>> requests(64);
    Served result{true, 0, {}};
    double live = 0;
    for (int step = 0; step < 20000 && result.completed; step++) {
      const unsigned stream = random() % requests.size();
      auto& [allocation, bytes] = requests[stream];
      if (allocation && busy) peer::setBusy(stream, false);
      if (allocation) peer::free(allocation);
      live -= std::exchange(bytes, std::ceil(largest * (static_cast<double>(random()) + 1) / 0x1p32));
      result.peakLive = std::max(result.peakLive, live += bytes);
      result.completed = (allocation = peer::allocOn(static_cast<std::uint64_t>(bytes), stream)) != nullptr;
      if (busy) peer::setBusy(stream, true);
    }
    result.usage = peer::usage();
    return result;
  });
  printJson({{"reserved", onlyIf(served.completed, static_cast<double>(served.usage.peakBytes) / served.peakLive)},
             {"cardMs", onlyIf(served.completed, served.usage.modelledMicros / 1000)}});
}

// The least CPU time per pair over at least 5 replays and 0.3 s, after one to warm up.
double warmReplay(Trace& trace) {
  double best = INFINITY;
  const double start = cpuNanoseconds();
  for (int pass = 0; pass <= 5 || cpuNanoseconds() - start < 3e8; pass++) {
    const double before = cpuNanoseconds();
    if (!trace.play(0, trace.lengthWithFrees())) die("fails even on an ample device");
    if (pass > 0) best = std::min(best, cpuNanoseconds() - before);
  }
  return 2 * best / static_cast<double>(trace.lengthWithFrees());
}

// The least CPU time per step over 30 batches of at least 3 ms.
template <class Step>
double timeSteps(Step step) {
  double best = INFINITY;
  for (int steps = 256, batches = 0; batches < 30;) {
    const double before = cpuNanoseconds();
    for (int i = 0; i < steps; i++) step();
    const double elapsed = cpuNanoseconds() - before;
    if (elapsed < 3e6) {
      steps *= 2;
      continue;
    }
    best = std::min(best, elapsed / steps);
    batches++;
  }
  return best;
}

double hotPair() {
  return timeSteps([] { peer::free(peer::alloc(1024)); });
}

// Replaces a random one of 100,000 live blocks, whose sizes are log-uniform from 512 B to 4 MiB.
double churn() {
  std::mt19937 random(1);
  std::vector<std::uint64_t> sizes(4096);
  for (std::uint64_t& size : sizes)
    size = static_cast<std::uint64_t>(std::exp2(9 + (13 * (static_cast<double>(random()) / 0x1p32))));
  std::vector<void*> held(100000);
  for (void*& block : held) block = peer::alloc(sizes[random() % sizes.size()]);
  const auto step = [&] {
    void*& block = held[random() * held.size() >> 32];
    peer::free(block);
    block = peer::alloc(sizes[random() & 4095]);
  };
  for (std::size_t i = 0; i < held.size(); i++) step();
  return timeSteps(step);
}

// A miss among `holes` free blocks and as many live ones. Each request is larger than any block or handle.
double missAmong(std::size_t holes) {
  constexpr std::uint64_t kPage = 2 << 20;
  std::vector<void*> held(2 * holes);
  for (void*& block : held) block = peer::alloc(kPage);
  for (std::size_t i = 0; i < held.size(); i += 2) peer::free(held[i]);
  const double before = cpuNanoseconds();
  for (int i = 0; i < 200; i++) peer::alloc(256 * kPage);
  return (cpuNanoseconds() - before) / 200;
}

// The 99.9th percentile of an alloc and free's wall-clock time, while a second thread does nothing but the same.
double tailWithTwoThreads() {
  using Clock = std::chrono::steady_clock;
  std::atomic<bool> done = false;
  std::thread other([&] {
    while (!done) peer::free(peer::alloc(1024));
  });
  std::vector<Clock::duration> times(2000000);
  for (Clock::duration& time : times) {
    const Clock::time_point before = Clock::now();
    peer::free(peer::alloc(1024));
    time = Clock::now() - before;
  }
  done = true;
  other.join();
  const auto tail = times.end() - static_cast<std::ptrdiff_t>(times.size() / 1000);
  std::nth_element(times.begin(), tail, times.end());
  return std::chrono::duration<double, std::nano>(*tail).count();
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 2) die(kUsage);
  config = words[0];
  if (words[1] == "hot" || words[1] == "churn") {
    std::cout << inFreshProcess(kAmple, words[1] == "hot" ? hotPair : churn) << '\n';
  } else if (words[1] == "tail") {
    std::cout << inFreshProcess(kAmple, tailWithTwoThreads) << '\n';
  } else if (words[1] == "streams") {
    printManyStreams(std::stod(words.at(2)) * kMiB, words.at(3) == "busy");
  } else if (words[1] == "miss") {
    std::cout << inFreshProcess(kAmple, [&] { return missAmong(std::stoul(words.at(2))); }) << '\n';
  } else if (Trace trace(words.at(2)); words[1] == "warm") {
    std::cout << inFreshProcess(kAmple, [&] { return warmReplay(trace); }) << '\n';
  } else if (words[1] == "held") {
    printHeld(trace);
  } else if (words[1] == "memory") {
    printMemory(trace);
  } else {
    die(kUsage);
  }
}
