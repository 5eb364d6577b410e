# Development builds, through cmake-js: the addon, the simulated driver and the native tests.
# Release binaries come from binding.gyp. Both read native/sources.txt.
cmake_minimum_required(VERSION 3.18)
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

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS native/sources.txt)
file(STRINGS native/sources.txt engine_sources)
set(binding_sources ${engine_sources})
list(FILTER engine_sources EXCLUDE REGEX "/binding/")
list(FILTER binding_sources INCLUDE REGEX "/binding/")

# Each folder is compiled as one file, as most of a file's time goes to the standard library's headers.
# binding.gyp compiles them apart, and so finds a missing include.
foreach(source ${engine_sources} ${binding_sources})
  string(REGEX MATCH "^native/([^/]+)/" folder ${source})
  # clang-tidy analyses the files that a unit includes only if its name has this word.
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP UnifiedSource_${CMAKE_MATCH_1})
endforeach()

add_library(engine STATIC ${engine_sources})
set_target_properties(engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(engine PUBLIC native)
target_link_libraries(engine PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(engine PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

if(CMAKE_JS_INC)
  add_library(cuda_allocator SHARED ${binding_sources} ${CMAKE_JS_SRC})
  target_include_directories(cuda_allocator SYSTEM PRIVATE ${CMAKE_JS_INC})
  target_compile_definitions(cuda_allocator PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS
                                                    NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
  target_link_libraries(cuda_allocator PRIVATE engine ${CMAKE_JS_LIB})
  set_target_properties(cuda_allocator PROPERTIES PREFIX "" SUFFIX ".node" CXX_VISIBILITY_PRESET hidden
                                                  VISIBILITY_INLINES_HIDDEN ON)
  set_target_properties(cuda_allocator PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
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
