add_executable(dtopt-opt dtopt-opt.cpp)
target_link_libraries(dtopt-opt PRIVATE DtoptFrontend)
