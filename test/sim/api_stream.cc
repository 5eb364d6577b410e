// The stream calls.
#include "driver.h"

using namespace sim;

SIM_EXPORT CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return call(__func__, kPlain, [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
    deref(handle) = streams().create(currentDevice(), flags == CU_STREAM_DEFAULT);
  });
}

SIM_EXPORT CUresult cuStreamDestroy_v2(CUstream handle) {
  return call(__func__, kPlain, [&] {
    checkHealth(streams().created(handle)->device);
    streams().destroy(handle);
  });
}

SIM_EXPORT CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, kPlain, [&] {
    const StreamPtr stream = streams().get(handle);
    captures().checkHostWait(*stream);
    return streams().outstanding(*stream).empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

SIM_EXPORT CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, kMayWait, [&] {
    const StreamPtr stream = streams().get(handle);
    captures().checkHostWait(*stream);
    scheduler().wait(streams().outstanding(*stream));
    checkHealth(stream->device);
  });
}

SIM_EXPORT CUresult cuStreamWaitEvent(CUstream handle, CUevent eventHandle, unsigned flags) {
  return call(__func__, kPlain, [&] {
    const StreamPtr stream = streams().get(handle);
    const Event& event = streams().event(eventHandle);
    require(flags == 0 || (flags == CU_EVENT_WAIT_EXTERNAL && stream->capture), "flags are invalid here");
    if (stream->capture || event.capture) return captures().wait(stream, event, flags != 0);
    captures().checkUsable(*stream);
    streams().await(*stream, {event.recorded});
  });
}

SIM_EXPORT CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return call(__func__, kPlain, [&] {
    const StreamPtr stream = streams().get(handle);
    captures().checkNotCaptured(*stream);
    deref(context) = stream->green ? reinterpret_cast<CUcontext>(stream->green) : contextOf(stream->device);
  });
}

SIM_EXPORT CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  return call(__func__, kPlain, [&] {
    const StreamPtr stream = streams().get(handle);
    captures().checkNotCaptured(*stream);
    deref(context) = contextOf(stream->device);
    deref(green) = stream->green;
  });
}

SIM_EXPORT CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return call(__func__, kPlain, [&] {
    failIf(config().driverVersion < 12000, CUDA_ERROR_NOT_SUPPORTED);  // an older driver would lack the symbol
    const StreamPtr stream = streams().get(handle);
    captures().checkNotCaptured(*stream);
    deref(id) = stream->id;
  });
}
