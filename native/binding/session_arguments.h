// Reads what lib/onnxruntime has checked and prepared for a session or a run. Every byte is copied, as JavaScript may
// change or detach an array while another thread works.
#pragma once

#include "binding/glue.h"
#include "onnxruntime/run.h"

namespace cuda_allocator::binding {

ort::ModelSettings toModelSettings(Napi::Value value);
ort::RunSettings toRunSettings(Napi::Value value);
std::vector<ort::Input> toInputs(ThreadState& state, Napi::Value value);
std::vector<ort::Output> toOutputs(Napi::Value value);

}  // namespace cuda_allocator::binding
