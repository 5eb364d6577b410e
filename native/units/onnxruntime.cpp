// Compiled as one file, since most of a small file's time goes to the standard library's headers.
#include "onnxruntime/attach.cpp"
#include "onnxruntime/attached_pool.cpp"
#include "onnxruntime/model.cpp"
#include "onnxruntime/run.cpp"
#include "onnxruntime/session.cpp"
#include "onnxruntime/session_memory.cpp"
#include "onnxruntime/session_threads.cpp"
#include "onnxruntime/work.cpp"
