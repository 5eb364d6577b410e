#include "onnxruntime/session.h"

#include "runtime/errors.h"

namespace cuda_allocator::ort {

ThreadedSession::ThreadedSession(Attached where, const std::string& label, const Feed* caller)
    : attached(std::move(where)), caller_(caller), threads_(attached.pool, label) {
  add([this] { threads_.addThisThread(); });
}

const Model& ThreadedSession::model() const {
  if (!model_) throw InvalidState("The session has been released");
  return *model_;
}

ThreadedSession::Outcome ThreadedSession::load(Use& use, const std::shared_ptr<ModelSettings>& settings) {
  threads_.parallel = settings->intraOpThreads != 1;
  const auto action = [&] {
    model_ = std::make_unique<Model>(attached, threads_, settings);
    if (Work::current()->wentBeyondLimit()) model_.reset();
  };
  return work(Work::Kind::Load, use, action, nullptr);
}

ThreadedSession::Outcome ThreadedSession::run(Use& use, Run& run) {
  Outcome outcome = work(Work::Kind::Run, use, [&] { run.execute(model()); }, [&] { run.interrupt(); });
  if (!outcome) lastRunBytes_ = use.peakBytes();
  return outcome;
}

ThreadedSession::Outcome ThreadedSession::work(Work::Kind kind, Use& use, const std::function<void()>& action,
                                               const std::function<void()>& interrupt) {
  constexpr unsigned kMostDoublings = 6;
  for (unsigned gaveWay = 0;; gaveWay++) {
    // A run that gives way again and again does so to a holder that runs on, and each try disturbs that.
    if (gaveWay > 1) std::this_thread::sleep_for(std::chrono::milliseconds(4 << std::min(gaveWay, kMostDoublings)));
    try {
      use.wait(kind == Work::Kind::Run ? lastRunBytes_ : std::nullopt);
    } catch (const OutOfMemory&) {
      return Refusal{use.pool->absentBytes(), use.pool, use.pool->stats(), sessionBuffersIn(*use.pool)};
    }
    std::optional<Work::Failure> failure;
    {
      Work work(threads_, kind, use, caller_, interrupt);
      try {
        action();
        if (!work.wentBeyondLimit()) return std::nullopt;
      } catch (const std::exception&) {
        if (!work.failure()) {
          use.pause();
          throw;
        }
      }
      failure = work.failure();  // ONNX Runtime knows only that an allocation failed
    }
    use.pause();
    if (failure->refusal) return failure->refusal;
    if (!failure->gaveWay) std::rethrow_exception(failure->cause);
  }
}

}  // namespace cuda_allocator::ort
