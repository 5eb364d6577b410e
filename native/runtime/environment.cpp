#include "runtime/environment.h"

#ifdef __linux__
#include <unistd.h>
#endif

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace cuda_allocator {
namespace {

using Text = std::string_view;

constexpr Text kSpaces = " \t\n\v\f\r";
constexpr Text kDigits = "0123456789";
constexpr Bytes kMostBytes = (Bytes{1} << 53) - 1;  // as in JavaScript
constexpr Bytes kMostInt = (Bytes{1} << 31) - 1;

Text trimmed(Text text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

bool oneOf(Text text, std::initializer_list<Text> choices) { return std::ranges::count(choices, text) > 0; }
bool isOff(Text text) { return oneOf(text, {"off", "infinity"}); }

std::optional<Bytes> wholeNumber(Text text, Bytes most) {
  Bytes number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && number <= most ? std::optional(number)
                                                                                    : std::nullopt;
}

// A decimal number of units, in whole bytes.
struct Product {
  Bytes bytes;
  bool roundedUp;
};

// Long multiplication, as a double would not round up exactly.
std::optional<Product> times(Text decimal, Bytes unit) {
  const std::size_t point = decimal.find('.');
  const Text fraction = point == Text::npos ? "0" : decimal.substr(point + 1);
  const std::optional<Bytes> whole = point == 0 ? 0 : wholeNumber(decimal.substr(0, point), kMostBytes / unit);
  if (!whole || fraction.empty() || fraction.find_first_not_of(kDigits) != Text::npos) return std::nullopt;
  Bytes carry = 0;
  bool remainder = false;
  for (std::size_t i = fraction.size(); i-- > 0; carry /= 10) {
    carry += (fraction[i] - '0') * unit;
    remainder |= carry % 10 != 0;
  }
  return Product{(*whole * unit) + carry + (remainder ? 1 : 0), remainder};
}

std::optional<Bytes> size(Text text) {
  const std::size_t end = std::min(text.find_first_not_of(".0123456789"), text.size());
  const Text suffix = trimmed(text.substr(end));
  const std::size_t power = suffix.empty() ? 0 : Text("kmgtp").find(suffix[0]) + 1;
  if (!(power == 0 ? oneOf(suffix, {"", "b"}) : oneOf(suffix.substr(1), {"", "i", "b", "ib"}))) return std::nullopt;
  const std::optional<Product> product = times(text.substr(0, end), Bytes{1} << (10 * power));
  if (!product || product->bytes > kMostBytes || (power == 0 && product->roundedUp)) return std::nullopt;
  return product->bytes;
}

std::optional<Bytes> sizeOrOff(Text text) { return isOff(text) ? kUnlimited : size(text); }
std::optional<Bytes> headroom(Text text) { return text == "off" ? 0 : size(text); }

std::optional<Bytes> threshold(Text text) {
  const std::optional<Bytes> bytes = sizeOrOff(text);
  return bytes >= 2 * kMiB ? bytes : std::nullopt;
}

std::optional<Limit> limit(Text text) {
  if (!text.ends_with('%')) {
    const std::optional<Bytes> bytes = sizeOrOff(text);
    return bytes ? std::optional(Limit{.bytes = *bytes}) : std::nullopt;
  }
  constexpr Bytes kParts = 10'000'000'000'000;  // of one percent
  const std::optional<Product> parts = times(text.substr(0, text.size() - (text.ends_with(" %") ? 2 : 1)), kParts);
  if (!parts || parts->bytes == 0 || parts->bytes > 100 * kParts) return std::nullopt;
  return Limit{.share = static_cast<double>(parts->bytes) / kParts / 100};
}

std::optional<std::chrono::microseconds> timeout(Text text) {
  if (isOff(text)) return std::chrono::microseconds::zero();
  const Bytes milliseconds = wholeNumber(text, kMostInt).value_or(0);
  if (milliseconds == 0) return std::nullopt;
  return std::chrono::milliseconds(milliseconds);
}

std::optional<BackendChoice> backend(Text text) {
  if (text == "auto") return BackendChoice::Auto;
  if (text == "cuda") return BackendChoice::Cuda;
  return text == "host" ? std::optional(BackendChoice::Host) : std::nullopt;
}

std::optional<bool> flag(Text text) {
  if (oneOf(text, {"1", "true", "on", "yes"})) return true;
  return oneOf(text, {"0", "false", "off", "no"}) ? std::optional(false) : std::nullopt;
}

// For an option that is on, off or a third thing.
template <class Value>
auto flagOr(Text third, Value ifThird, Value ifOn, Value ifOff) {
  return [=](Text text) -> std::optional<Value> {
    if (const std::optional<bool> on = flag(text)) return *on ? ifOn : ifOff;
    return text == third ? std::optional(ifThird) : std::nullopt;
  };
}

std::optional<Peers> peers(Text text) {
  Peers peers{.all = text == "all"};
  for (std::size_t from = 0, comma = 0; !peers.all && comma != Text::npos; from = comma + 1) {
    comma = text.find(',', from);
    const std::optional<Bytes> device = wholeNumber(trimmed(text.substr(from, comma - from)), kMostInt);
    if (!device) return std::nullopt;
    peers.devices.insert(static_cast<int>(*device));
  }
  return peers;
}

}  // namespace

Environment parseEnvironment(const Variables& variables) {
  const auto read = [&](const char* option, auto parse, const char* expected) -> decltype(parse(Text())) {
    const std::string name = std::string("CUDA_ALLOCATOR_") + option;
    const std::string given = variables(name);
    std::string text(trimmed(given));
    if (text.empty()) return std::nullopt;
    for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    if (auto value = parse(text)) return value;
    throw std::out_of_range("Expected " + name + " to be " + expected + ", received '" + given + "'");
  };
  const char* aSize = "a size such as '512MiB', or 'off'";
  const char* aThreshold = "at least 2 MiB (a bare number counts bytes; try '256MiB'), or 'off'";
  const char* aLimit = "a size such as '512MiB', a share written as '80%', or 'off'";
  const auto virtualMemory = flagOr("auto", VirtualMemory::Auto, VirtualMemory::Required, VirtualMemory::Off);
  return {
      .options = {.splitThreshold = read("SPLIT_THRESHOLD", threshold, aThreshold),
                  .recycleThreshold = read("RECYCLE_THRESHOLD", threshold, aThreshold),
                  .limit = read("LIMIT", limit, aLimit),
                  .maxCached = read("MAX_CACHED", sizeOrOff, aSize),
                  .headroom = read("HEADROOM", headroom, aSize),
                  .pinnedLimit = read("PINNED_LIMIT", limit, aLimit),
                  .idleTimeout = read("IDLE_TIMEOUT", timeout, "milliseconds from 1 to 2147483647, or 'off'"),
                  .virtualMemory = read("VIRTUAL_MEMORY", virtualMemory, "'auto', 'true' or 'false'"),
                  .backend = read("BACKEND", backend, "one of 'auto', 'cuda', 'host'"),
                  .peers = read("PEERS", peers, "a list of devices such as '1,2', or 'all'")},
      .recordTo = variables("CUDA_ALLOCATOR_RECORD"),
      .collect = read("COLLECT", flagOr("all", Collect::All, Collect::Safe, Collect::None), "'true', 'false' or 'all'"),
      .captureStacks = read("CAPTURE_STACKS", flag, "'true' or 'false'")};
}

std::string processVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): the package never sets any
  return value ? value : "";
}

// Only on Linux does the binary load outside Node.
void warnOfUnknownVariables() {
#ifdef __linux__
  std::set<std::string> known{"CUDA_ALLOCATOR_PREBUILD"};  // which the loader reads
  parseEnvironment([&](const std::string& name) {
    known.insert(name);
    return "";
  });
  for (char** entry = environ; *entry; entry++) {
    const std::string name(Text(*entry).substr(0, Text(*entry).find('=')));
    if (!name.starts_with("CUDA_ALLOCATOR_") || known.contains(name)) continue;
    std::fprintf(stderr, "cuda-allocator: %s is not a setting, and is ignored\n", name.c_str());
  }
#endif
}

}  // namespace cuda_allocator
