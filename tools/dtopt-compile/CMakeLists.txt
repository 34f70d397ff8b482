add_executable(dtopt-compile dtopt-compile.cpp)
target_link_libraries(dtopt-compile PRIVATE DtoptFrontend)
