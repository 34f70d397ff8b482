add_subdirectory(Common)
add_subdirectory(dtopt-compile)
add_subdirectory(dtopt-opt)
add_subdirectory(dtopt-run)
