// Moving buffers between threads, and the tokens that nobody has claimed.
#include "binding/glue.h"
#include "runtime/errors.h"
#include "runtime/transfers.h"

namespace cuda_allocator::binding {
namespace {

using Offered = Transfers::Offered;

// (slot, whether growth is zeroed, label, the recipient's threadId or -1)
Napi::Value transfer(ThreadState& state, const Info& info) {
  const Buffer buffer = state.buffer(idAt(info, 0));
  if (state.isReadByRun(buffer.block))
    throw InvalidState("The buffer is an input of a run. Await the run, then transfer it.");
  state.hideAddress();
  Slot& slot = state.slots.at(idAt(info, 0));
  const std::uint32_t pool = slot.pool();  // once offered, the block is another thread's to tag
  const std::uint64_t token = Transfers::instance().offer(
      {buffer, slot.defined, flagAt(info, 1), &state, intAt(info, 3), info[2].As<Napi::String>()});
  state.vacate(slot, pool, state.pools.at(pool));
  return toNumber(info.Env(), token);
}

// (slot, token, collect, whether the token names this process)
Napi::Value claim(ThreadState& state, const Info& info) {
  Slot& slot = state.slots.at(idAt(info, 0));
  const std::optional<Offered> offered = Transfers::instance().claim(toBytes(info[1]));
  if (!offered && Transfers::instance().issuedHere(toBytes(info[1]))) return info.Env().Undefined();
  if (!offered && flagAt(info, 3)) {
    throw BufferGone(
        "The token is from another installed copy of cuda-allocator in this process, and each copy has its own "
        "buffers. Install one copy: `npm ls cuda-allocator` lists them.");
  }
  if (!offered) {
    throw BufferGone(
        "The token is from another process, and transfer() works only between the threads of one. Between processes, "
        "allocate with { shareable: true }, and use share() and openShared().");
  }
  Napi::Object result = adopt(state, slot, offered->buffer, toCollect(info[2]));
  slot.defined = offered->defined;
  const OtherUses* uses = offered->buffer.block->uses;
  result.Set("resizable", uses && uses->maxBytes > 0);
  result.Set("zero", offered->zeroesGrowth);
  return result;
}

// (which pools)
Napi::Value listUnclaimed(ThreadState& state, const Info& info) {
  const PoolSelection selection(state, info[0]);
  std::vector<std::pair<std::string, Bytes>> found;
  Transfers::instance().forEach([&](const Offered& offered) {
    if (selection.has(*offered.buffer.pool)) found.emplace_back(offered.label, offered.buffer.block->requested());
  });
  Napi::Array result = Napi::Array::New(info.Env());
  for (const auto& [label, bytes] : found) {
    Napi::Object entry = Napi::Object::New(info.Env());
    entry.Set("label", label);
    entry.Set("byteLength", toNumber(info.Env(), bytes));
    result.Set(result.Length(), entry);
  }
  return result;
}

// (which pools, whether to free those of threads that have ended too)
Napi::Value freeOwnUnclaimed(ThreadState& state, const Info& info) {
  const PoolSelection selection(state, info[0]);
  const bool alsoOrphans = flagAt(info, 1);
  return toNumber(info.Env(), Transfers::instance().freeUnclaimed([&](const Offered& offered) {
    return selection.has(*offered.buffer.pool) && (offered.sender == &state || (alsoOrphans && !offered.sender));
  }));
}

void freeUnclaimedBy(ThreadState& /*state*/, const Info& info) {
  const int recipient = intAt(info, 0);
  Transfers::instance().freeUnclaimed([&](const Offered& offered) { return offered.recipient == recipient; });
}

}  // namespace

void exportTransferring(Exports& exports) {
  exports.add<transfer>("transfer");
  exports.add<claim>("claim");
  exports.add<listUnclaimed>("listUnclaimed");
  exports.add<freeOwnUnclaimed>("freeOwnUnclaimed");
  exports.add<freeUnclaimedBy>("freeUnclaimedBy");
}

}  // namespace cuda_allocator::binding
