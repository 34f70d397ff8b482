# c-host for the CPU, as a project that uses dtopt-compile would build it.
set(step ${CMAKE_CURRENT_BINARY_DIR}/step)
add_custom_command(OUTPUT ${step}.so ${step}.h
  COMMAND dtopt-compile ${CMAKE_CURRENT_SOURCE_DIR}/c-host/step.mlir -o ${step}.so
  DEPENDS dtopt-compile c-host/step.mlir)
add_library(dtopt-example-step SHARED IMPORTED)
set_target_properties(dtopt-example-step PROPERTIES IMPORTED_LOCATION ${step}.so)

add_executable(dtopt-example-train c-host/train.c ${step}.h)
target_include_directories(dtopt-example-train PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(dtopt-example-train PRIVATE
  dtopt-example-step dtopt_runtime dtopt_cpu dtopt_mpi)
