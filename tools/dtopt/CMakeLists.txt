# The package's `dtopt` command, for use from the build tree.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
configure_file(dtopt.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/dtopt @ONLY)
