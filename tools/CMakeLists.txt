add_subdirectory(dtopt-opt)
add_subdirectory(dtopt-run)
