dtopt_compiler_library(DtoptFuzzHarness Harness.cpp LINK DtoptFrontend)
if(DTOPT_SANITIZE MATCHES fuzzer-no-link)
  target_link_options(DtoptFuzzHarness INTERFACE -fsanitize=fuzzer)
  # The coverage that guides them is the compiler's alone.
  add_compile_options(-fno-sanitize=fuzzer-no-link)
else()
  target_sources(DtoptFuzzHarness PRIVATE Replay.cpp)
endif()

add_executable(dtopt-fuzz-modules ModuleFuzzer.cpp ModuleMutator.cpp)
add_executable(dtopt-fuzz-options OptionFuzzer.cpp)
target_compile_definitions(dtopt-fuzz-options PRIVATE
  DTOPT_FUZZ_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/Inputs/")
foreach(fuzzer dtopt-fuzz-modules dtopt-fuzz-options)
  target_link_libraries(${fuzzer} PRIVATE DtoptFuzzHarness)
  add_dependencies(dtopt-test-programs ${fuzzer})
endforeach()
