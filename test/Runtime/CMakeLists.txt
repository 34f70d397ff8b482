add_executable(dtopt-test-host recording-host.c)
target_link_libraries(dtopt-test-host PRIVATE dtopt_runtime dtopt_cpu dtopt_mpi ${CMAKE_DL_LIBS})

add_executable(dtopt-test-mpi mpi-pieces.c)
target_link_libraries(dtopt-test-mpi PRIVATE dtopt_mpi)
