find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_program(DTOPT_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_subdirectory(Runtime)

add_custom_target(check-dtopt
  COMMAND ${DTOPT_LIT} --succinct --verbose --output results.json ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS dtopt-opt dtopt-run dtopt-reference dtopt-test-host dtopt-test-mpi
  COMMENT "Running dtopt's tests"
  USES_TERMINAL)
