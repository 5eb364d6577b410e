// The two ends of a segment that processes share.
//
// CUDA leaves it undefined to free a segment that another process has open, and does not say who has. So each segment
// has a file. Whoever opens the segment holds a shared lock on the file, and the owner frees it under an exclusive one.
// An opener closes the segment in the background, so it first leaves a mark in the file that it is about to.
// On the host backend the file also holds the bytes.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "backend/shared_file.h"
#include "core/memory/sources.h"

namespace cuda_allocator {

// The start of the file. It is all that an opener trusts, as a token may be stale or altered.
struct SharedHeader {
  std::array<char, 32> id{};  // zeros once the owner has freed the buffer
  Bytes byteLength = 0;
  BackendKind backend = BackendKind::Host;
  std::array<char, 31> busId{};
  IpcHandle handle{};
};

class ExportedSegment final : public CustomSegment, public std::enable_shared_from_this<ExportedSegment> {
 public:
  ExportedSegment(std::shared_ptr<Device> device, Bytes byteLength);
  ~ExportedSegment() override;
  ExportedSegment(const ExportedSegment&) = delete;
  ExportedSegment& operator=(const ExportedSegment&) = delete;

  // Lets others open it from now on.
  const SharedHeader& publish();
  const std::string& path() const { return file_->path(); }

  std::string_view id() const override { return {header_.id.data(), header_.id.size()}; }
  Address allocate(Memory& memory, Bytes size) override;
  void blockFreed() noexcept override;
  // Throws while anybody has it open, so the pool keeps it pending and tries again.
  void free(Memory& memory, Address address, Bytes size) override;
  bool closingSoon() override;

 private:
  friend class ImportedSegment;
  using Clock = std::chrono::steady_clock;

  bool openerHasJustLeft();

  const std::shared_ptr<Device> device_;
  SharedHeader header_;
  std::unique_ptr<platform::SharedFile> file_;
  Address address_ = 0;
  bool published_ = false;
  std::mutex freeing_;    // guards the rest
  bool wasOpen_ = false;  // when free() was first called
  std::optional<Clock::time_point> openerLeftAt_;
  std::optional<Clock::time_point> freeFrom_;  // set once the file is locked
};

class ImportedSegment final : public CustomSegment {
 public:
  // Keeps the owner from freeing it. Throws BufferGone if that comes too late.
  ImportedSegment(const std::string& path, const std::string& id);
  ~ImportedSegment() override { count_--; }
  ImportedSegment(const ImportedSegment&) = delete;
  ImportedSegment& operator=(const ImportedSegment&) = delete;

  // In this process. Each has a file open.
  static std::size_t count() { return count_; }

  const SharedHeader& header() const { return header_; }
  const std::string& path() const { return file_->path(); }
  // Call before allocate().
  void openOn(std::shared_ptr<Device> device) { device_ = std::move(device); }

  std::string_view id() const override { return {header_.id.data(), header_.id.size()}; }
  Address allocate(Memory& memory, Bytes size) override;
  Device* addressOwner() const override { return ownersDevice_.get(); }
  void checkUsable() const override;
  void blockFreed() noexcept override;
  void free(Memory& memory, Address address, Bytes size) override;

 private:
  static inline std::atomic<std::size_t> count_ = 0;

  const std::unique_ptr<platform::SharedFile> file_;
  SharedHeader header_;
  std::shared_ptr<Device> device_;
  std::shared_ptr<Device> ownersDevice_;  // null unless the owner is in this process
};

}  // namespace cuda_allocator
