#include "config.h"

#include <bit>
#include <cctype>
#include <cmath>
#include <string>

#include "outcome.h"

namespace sim {
namespace {

struct Setting {
  std::string_view name;
  double Config::* field;
  double least = 0;
  double most = INFINITY;
};

constexpr Setting kSettings[] = {
    {"devices", &Config::devices, 0, kMaxDevices},
    {"capacity", &Config::capacity, 0, 0x1p53},
    {"contextCost", &Config::contextCost, 0, 0x1p53},
    {"granularity", &Config::granularity, 4096, 0x1p40},
    {"addressSpace", &Config::addressSpace},
    {"virtualMemory", &Config::virtualMemory, 0, 1},
    {"peerPairs", &Config::peerPairs, -1, 0x1p53},
    {"unifiedAddressing", &Config::unifiedAddressing, 0, 1},
    {"ipc", &Config::ipc, 0, 1},
    {"firstGpu", &Config::firstGpu, 0, kMaxDevices},
    {"overcommit", &Config::overcommit},
    {"integrated", &Config::integrated, 0, 1},
    {"fileCacheBytes", &Config::fileCacheBytes, 0, 0x1p53},
    {"initError", &Config::initError, 0, 999},
    {"driverVersion", &Config::driverVersion, 0, 1e6},
    {"otherProcessBytes", &Config::otherProcessBytes, 0, 0x1p53},
    {"pinnedCapacity", &Config::pinnedCapacity},
    {"copyMicros", &Config::copyMicros, 0, 1e12},
    {"pinnedBytesPerSecond", &Config::pinnedBytesPerSecond},
    {"pageableBytesPerSecond", &Config::pageableBytesPerSecond},
    {"kernelMicros", &Config::kernelMicros, 0, 1e12},
    {"memoryCallMicros", &Config::memoryCallMicros, 0, 1e12},
    {"setAccessWaits", &Config::setAccessWaits, 0, 1},
    {"randomDelayMicros", &Config::randomDelayMicros, 0, 1e12},
    {"seed", &Config::seed, -0x1p53, 0x1p53},
    {"nvmlInitError", &Config::nvmlInitError, 0, 999},
    {"nvmlUtilization", &Config::nvmlUtilization, SIM_ABSENT, 100},
    {"nvmlProcessBytes", &Config::nvmlProcessBytes, SIM_ABSENT, 0x1p53},
};

std::string variableFor(std::string_view name) {
  std::string variable = "SIM_";
  for (char letter : name) {
    if (std::isupper(letter)) variable += '_';
    variable += static_cast<char>(std::toupper(letter));
  }
  return variable;
}

double parseValue(const char* text) {
  const std::string_view word = text;
  if (word == "true" || word == "false") return word == "true";
  if (word == "unavailable") return SIM_UNAVAILABLE;
  if (word == "absent") return SIM_ABSENT;
  char* unit = nullptr;
  double value = std::strtod(text, &unit);
  for (std::string_view known : {"", "KiB", "MiB", "GiB", "TiB"}) {
    if (unit != text && known == unit) return value;
    value *= 1024;
  }
  return NAN;
}

}  // namespace

Config::Config() {
  for (const Setting& setting : kSettings) {
    const std::string variable = variableFor(setting.name);
    const char* text = std::getenv(variable.c_str());
    if (text && *text && !set(setting.name, parseValue(text))) breach("bad setting %s=%s", variable.c_str(), text);
  }
}

bool Config::set(std::string_view name, double value) {
  for (const Setting& setting : kSettings) {
    if (setting.name != name) continue;
    if (!(value >= setting.least && value <= setting.most)) return false;
    if (setting.field == &Config::granularity && !std::has_single_bit(static_cast<uint64_t>(value))) return false;
    this->*setting.field = value;
    return true;
  }
  return false;
}

Config& config() { return immortal<Config>(); }

}  // namespace sim
