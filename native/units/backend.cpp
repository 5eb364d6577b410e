// Compiled as one file, since most of a small file's time goes to the standard library's headers.
#include "backend/cuda_device.cpp"
#include "backend/cuda_driver.cpp"
#include "backend/cuda_work.cpp"
#include "backend/host_device.cpp"
#include "backend/nvml.cpp"
#include "backend/peer_memory.cpp"
#include "backend/platform_posix.cpp"
#include "backend/shared_file_posix.cpp"
#include "raw_driver/raw_driver.cpp"

// Last, because of the macros in windows.h.
#include "backend/platform_windows.cpp"
#include "backend/shared_file_windows.cpp"
