// The simulated machine's settings. `copyMicros` takes its default from SIM_COPY_MICROS, and so on.
#pragma once

#include <string_view>

#include "control.h"

namespace sim {

constexpr int kMaxDevices = 16;
constexpr double kGiB = 1 << 30;

// All doubles, so that one table sets them from C, JavaScript and the environment. Byte counts are exact to 2^53.
struct Config {
  double devices = 1;
  double capacity = 16 * kGiB;
  double contextCost = 0;
  double granularity = 2 << 20;
  double addressSpace = 65536 * kGiB;  // over all of the process's reservations
  double virtualMemory = 1;
  double peerPairs = -1;         // all, or else bit b * (b - 1) / 2 + a for each pair a < b that can be peers
  double unifiedAddressing = 1;  // only the attribute, and IPC, which needs it
  double ipc = 1;
  double firstGpu = 0;  // which of the machine's GPUs is device 0, for UUIDs and IPC
  double overcommit = 1;
  double integrated = 0;
  double fileCacheBytes = 0;  // which an integrated GPU reports as used, and gives up when asked
  double initError = 0;
  double driverVersion = 13000;
  double otherProcessBytes = 0;
  double pinnedCapacity = 1024 * kGiB;
  double copyMicros = 0;
  // The link to the host, for a copy to or from pinned memory and for any other. At 0 a copy's size takes no time.
  double pinnedBytesPerSecond = 0;
  double pageableBytesPerSecond = 0;
  double kernelMicros = 0;      // each launch through the simulated runtime
  double memoryCallMicros = 0;  // host time for each call that gets, fills or gives back memory
  double setAccessWaits = 0;    // for all work on the current device, as the header allows
  double randomDelayMicros = 0;
  double seed = 1;
  double nvmlInitError = 0;
  double nvmlUtilization = SIM_MEASURED;
  double nvmlProcessBytes = SIM_MEASURED;

  Config();
  bool set(std::string_view name, double value);
};

Config& config();

}  // namespace sim
