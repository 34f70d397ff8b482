find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_program(DTOPT_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

# The tests that need these are skipped without them.
option(DTOPT_TEST_WITH_CUDA_TOOLKIT "Look for the CUDA Toolkit, for the tests" ON)
if(DTOPT_TEST_WITH_CUDA_TOOLKIT)
  set(roots ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
  find_path(DTOPT_CUDA_HEADERS cublas_api.h HINTS ${roots} PATH_SUFFIXES include)
  find_file(DTOPT_NCCL_HEADER nccl.h HINTS ${DTOPT_CUDA_HEADERS})
  find_program(DTOPT_PTXAS_PROGRAM ptxas HINTS ${roots} PATH_SUFFIXES bin)
  find_file(DTOPT_LIBDEVICE_FILE libdevice.10.bc HINTS ${roots} PATH_SUFFIXES nvvm/libdevice)
  if(DTOPT_CUDA_HEADERS AND DTOPT_NCCL_HEADER AND DTOPT_PTXAS_PROGRAM AND DTOPT_LIBDEVICE_FILE)
    set(DTOPT_CUDA_INCLUDE_DIR ${DTOPT_CUDA_HEADERS})
  endif()
endif()
if(NOT DTOPT_CUDA_INCLUDE_DIR)
  message(STATUS "No CUDA Toolkit with NCCL: tests that run target=cuda are skipped")
endif()
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_subdirectory(StandIns)
add_subdirectory(Runtime)
add_subdirectory(Analysis)
add_subdirectory(Fuzz/Compiler)
add_subdirectory(Fuzz/Files)

add_custom_target(check-dtopt-compiler
  COMMAND ${DTOPT_LIT} --succinct --verbose --filter-out brute_force
          Analysis Audit Conversion Dialect Pipelines Scheduling Transforms
  DEPENDS dtopt-compile dtopt-opt dtopt-run dtopt-test-host-opt
  COMMENT "Running the compiler's tests"
  USES_TERMINAL)

add_custom_target(check-dtopt
  COMMAND ${DTOPT_LIT} --succinct --verbose --output results.json ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS dtopt-compile dtopt-opt dtopt-run dtopt-reference dtopt-test-programs
          dtopt-lsp-server DtoptCAPI DtoptPlugin
  COMMENT "Running dtopt's tests"
  USES_TERMINAL)
