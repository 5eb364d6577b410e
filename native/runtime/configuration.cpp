#include "runtime/configuration.h"

#include "runtime/recorder.h"

namespace cuda_allocator {

Configuration& Configuration::instance() {
  static Configuration& configuration = *new Configuration();  // never destroyed: background threads outlive main
  return configuration;
}

void Configuration::setEnvironment(const Options& options, const std::string& recordTo) {
  const std::lock_guard lock(mutex_);
  if (environment_) return;
  if (!recordTo.empty()) Recorder::instance().start(recordTo);
  environment_ = options;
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
  const std::lock_guard lock(mutex_);
  const Options general = general_.over(environment_.value_or(Options{}));
  const auto specific = device ? byDevice_.find(*device) : byDevice_.end();
  return specific == byDevice_.end() ? general : specific->second.over(general);
}

// Memory of two kinds cannot be mixed, so the backend is the one setting that configure() passes on.
Options Configuration::inheritedByPrivatePool(int device) {
  const Options backend{.backend = optionsFor(device).backend};
  const std::lock_guard lock(mutex_);
  return backend.over(environment_.value_or(Options{}));
}

}  // namespace cuda_allocator
