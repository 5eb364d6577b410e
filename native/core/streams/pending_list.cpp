#include "core/streams/pending_list.h"

#include <algorithm>

namespace cuda_allocator {
namespace {

std::uintptr_t numberOf(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace

PendingList::Prepared::Prepared(const std::vector<Fence>& fences) {
  Pending& entry = entry_.front();
  entry.self = entry_.begin();
  for (const Fence& fence : fences) keepLatest(entry.fences, fence);
  entry.unreached = entry.fences.size();
  for (const Fence& fence : entry.fences) index_.emplace(keyOf(entry, fence), &entry);
}

PendingList::Key PendingList::keyOf(const Pending& entry, const Fence& fence) {
  const bool adoptable = entry.fate == Fate::Reuse && entry.unreached == 1 && !entry.graphLane;
  return {numberOf(fence.stream.get()), adoptable, fence.ticket, numberOf(&entry)};
}

Fence PendingList::fenceAt(Index::const_iterator node) {
  return *std::ranges::find(node->second->fences, node->first.stream,
                            [](const Fence& fence) { return numberOf(fence.stream.get()); });
}

PendingList::Entries& PendingList::listOf(const Pending& entry) {
  if (entry.started != 0) return inProgress_;
  if (entry.unreached == 0) return ready(entry.fate);
  return entry.fate == Fate::Reuse ? waitingForReuse_ : waitingForRelease_;
}

void PendingList::add(Prepared& prepared, Fate fate, Block* blocks) noexcept {
  Pending& entry = prepared.entry_.front();
  entry.fate = fate;
  entry.blocks = blocks;
  for (const Fence& fence : entry.fences) {
    auto node = prepared.index_.extract(prepared.index_.begin());
    node.key() = keyOf(entry, fence);
    index_.insert(std::move(node));
  }
  listOf(entry).splice(listOf(entry).end(), prepared.entry_);
  size_++;
}

std::optional<Fence> PendingList::earliestAt(std::uintptr_t stream) const {
  std::optional<Fence> earliest;
  for (const bool adoptable : {false, true}) {
    const auto node = index_.lower_bound({stream, adoptable, 0, 0});
    if (node != index_.end() && node->first.stream == stream && (!earliest || node->first.ticket < earliest->ticket))
      earliest = fenceAt(node);
  }
  return earliest;
}

std::optional<Fence> PendingList::earliestOn(const Stream* stream) const { return earliestAt(numberOf(stream)); }

std::vector<Fence> PendingList::nextEarliest(std::size_t streams) {
  std::vector<Fence> fences;
  while (!index_.empty() && fences.size() < streams) {
    auto node = index_.lower_bound({cursor_ + 1, false, 0, 0});
    if (node == index_.end()) node = index_.begin();
    if (!fences.empty() && node->first.stream == numberOf(fences.front().stream.get())) break;
    cursor_ = node->first.stream;
    fences.push_back(*earliestAt(cursor_));
  }
  return fences;
}

std::vector<Fence> PendingList::latest(bool withReuse) const {
  std::vector<Fence> fences;
  for (auto node = index_.begin(); node != index_.end(); ++node) {
    if (!withReuse && node->second->fate == Fate::Reuse) continue;
    if (fences.empty() || numberOf(fences.back().stream.get()) != node->first.stream) fences.push_back(fenceAt(node));
    fences.back().ticket = std::max(fences.back().ticket, node->first.ticket);
  }
  return fences;
}

void PendingList::advance(const Stream& stream) noexcept {
  for (const bool adoptable : {false, true}) {
    for (;;) {
      const auto node = index_.lower_bound({numberOf(&stream), adoptable, 0, 0});
      if (node == index_.end() || node->first.stream != numberOf(&stream)) break;
      if (!stream.knownReached(node->first.ticket)) break;
      pass(node);
    }
  }
}

void PendingList::pass(Index::iterator node) noexcept {
  Pending& entry = *node->second;
  Entries& from = listOf(entry);
  const auto passed = std::ranges::find(entry.fences, node->first.stream,
                                        [](const Fence& fence) { return numberOf(fence.stream.get()); });
  std::swap(*passed, entry.fences[entry.unreached - 1]);
  index_.erase(node);
  // The key of the one fence that is left changes with the count.
  auto last = entry.unreached == 2 ? index_.extract(keyOf(entry, entry.fences.front())) : Index::node_type();
  entry.unreached--;
  if (last) {
    last.key() = keyOf(entry, entry.fences.front());
    index_.insert(std::move(last));
  }
  if (entry.unreached == 0) listOf(entry).splice(listOf(entry).end(), from, entry.self);
}

Pending* PendingList::adoptableBy(const Stream* stream) const {
  const auto node = index_.lower_bound({numberOf(stream), true, 0, 0});
  return node != index_.end() && node->first.stream == numberOf(stream) ? node->second : nullptr;
}

void PendingList::start(Pending& entry) noexcept {
  inProgress_.splice(inProgress_.end(), ready(entry.fate), entry.self);
  entry.started = ++started_;
}

void PendingList::requeue(Pending& entry) noexcept {
  entry.started = 0;
  ready(entry.fate).splice(ready(entry.fate).end(), inProgress_, entry.self);
}

Bytes PendingList::bytesInProgress() const {
  Bytes bytes = 0;
  for (const Pending& entry : inProgress_)
    bytes += entry.isRange || entry.blocks->sizeClass == SizeClass::Alias ? 0 : entry.blocks->size;
  return bytes;
}

void PendingList::end(Pending& entry, Entries& finished) noexcept {
  for (std::size_t i = 0; i < entry.unreached; i++) index_.erase(keyOf(entry, entry.fences[i]));
  finished.splice(finished.end(), listOf(entry), entry.self);
  size_--;
}

}  // namespace cuda_allocator
