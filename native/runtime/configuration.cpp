#include "runtime/configuration.h"

#include "runtime/recorder.h"

namespace cuda_allocator {

Configuration& Configuration::instance() {
  static Configuration& configuration = *new Configuration();  // never destroyed: background threads outlive main
  return configuration;
}

bool Configuration::setEnvironment(const Environment& environment, bool forked) {
  const std::lock_guard lock(mutex_);
  if (environment_) return false;
  try {
    if (!environment.recordTo.empty()) Recorder::instance().start(environment.recordTo, forked);
  } catch (const std::runtime_error& error) {
    throw std::out_of_range(std::string("CUDA_ALLOCATOR_RECORD: ") + error.what());
  }
  environment_ = environment.options;
  return true;
}

Options Configuration::environment() {
  if (const std::lock_guard lock(mutex_); environment_) return *environment_;
  if (setEnvironment(parseEnvironment(processVariable))) warnOfUnknownVariables();
  return environment();
}

void Configuration::change(const Options& changes, std::optional<int> device) {
  const std::lock_guard lock(mutex_);
  if (device) {
    byDevice_[*device] = changes.over(byDevice_[*device]);
    if (changes.pinnedLimit) general_.pinnedLimit = changes.pinnedLimit;
  } else {
    general_ = changes.over(general_);
    for (auto& [ordinal, options] : byDevice_) options = changes.over(options);
  }
  version_++;
}

Options Configuration::optionsFor(std::optional<int> device) {
  const Options defaults = environment();
  const std::lock_guard lock(mutex_);
  const Options general = general_.over(defaults);
  const auto specific = device ? byDevice_.find(*device) : byDevice_.end();
  return specific == byDevice_.end() ? general : specific->second.over(general);
}

// Memory of two kinds cannot be mixed, so the backend is the one setting that configure() passes on.
Options Configuration::inheritedByPrivatePool(int device) {
  return Options{.backend = optionsFor(device).backend}.over(environment());
}

}  // namespace cuda_allocator
