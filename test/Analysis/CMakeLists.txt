add_executable(dtopt-test-host-opt host-opt.cpp)
target_link_libraries(dtopt-test-host-opt PRIVATE DtoptPipelines)
add_dependencies(dtopt-test-programs dtopt-test-host-opt)
