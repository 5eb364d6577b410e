# Development builds, through cmake-js: the addon, the simulated driver and the native tests.
# Release binaries come from binding.gyp. Both compile the files in native/units/.
cmake_minimum_required(VERSION 3.16)
project(cuda_allocator CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(INSTRUMENT "" CACHE STRING "Flags for compiling and linking everything, such as -fsanitize=thread")
separate_arguments(instrument NATIVE_COMMAND "${INSTRUMENT}")
add_compile_options(${instrument})
add_link_options(${instrument})
if(NOT MSVC)
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
endif()
find_package(Threads REQUIRED)

file(GLOB engine_sources CONFIGURE_DEPENDS native/units/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/binding.cpp$")

add_library(engine STATIC ${engine_sources})
target_include_directories(engine PUBLIC native)
target_link_libraries(engine PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(engine PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

if(CMAKE_JS_INC)
  add_library(cuda_allocator SHARED native/units/binding.cpp ${CMAKE_JS_SRC})
  target_include_directories(cuda_allocator SYSTEM PRIVATE ${CMAKE_JS_INC})
  target_compile_definitions(cuda_allocator PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS
                                                    NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
  target_link_libraries(cuda_allocator PRIVATE engine ${CMAKE_JS_LIB})
  set_target_properties(cuda_allocator PROPERTIES PREFIX "" SUFFIX ".node" CXX_VISIBILITY_PRESET hidden
                                                  VISIBILITY_INLINES_HIDDEN ON)
  # node-gyp-build looks here first.
  set(ADDON_FOLDER "${PROJECT_SOURCE_DIR}/build/Release" CACHE PATH "Where the addon goes")
  set_target_properties(cuda_allocator PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${ADDON_FOLDER}")
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_subdirectory(test/sim)
  add_subdirectory(test/cublas)
  add_subdirectory(test/native)
  add_executable(peer_ours test/peers/measure.cpp test/peers/peer_ours.cpp)
  target_link_libraries(peer_ours PRIVATE engine sim_cuda)
endif()
