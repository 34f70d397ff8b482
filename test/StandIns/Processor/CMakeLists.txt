# The CPU back end, on a stand-in for a processor with AVX512-BF16 and AMX.

dtopt_runtime_library(dtopt-test-cpu
  Processor.cpp ${PROJECT_SOURCE_DIR}/lib/Runtime/Cpu/TilesAvx512.cpp
  LINK DtoptCpuDevice DtoptHostProduct)
target_include_directories(dtopt-test-cpu PRIVATE include ${PROJECT_SOURCE_DIR}/lib/Runtime)
set_target_properties(dtopt-test-cpu PROPERTIES OUTPUT_NAME dtopt_cpu
  LIBRARY_OUTPUT_DIRECTORY ${DTOPT_STAND_IN_DIR}/processor)
# Like the code around it, it needs AVX2.
set_source_files_properties(${PROJECT_SOURCE_DIR}/lib/Runtime/Cpu/TilesAvx512.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "-mavx2;-mfma;-Wno-psabi")
