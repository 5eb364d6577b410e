# Programs that drive the engine without Node. The tests in test/engine run them.
foreach(program stress faults relocation_faults fuzz)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE engine sim_cuda)
endforeach()
if(INSTRUMENT MATCHES fuzzer-no-link)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  target_compile_options(sim_objects PRIVATE -fno-sanitize=fuzzer-no-link) # its paths are not the ones to explore
else()
  target_sources(fuzz PRIVATE fuzz_replay.cpp)
endif()
# Keeps the failing operator new from the simulated driver, whose own allocations must succeed.
foreach(program faults relocation_faults)
  target_link_options(${program} PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/private-new.map")
endforeach()
