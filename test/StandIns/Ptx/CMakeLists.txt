add_library(dtopt-stand-in-ptx STATIC)
set_target_properties(dtopt-stand-in-ptx PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(dtopt-stand-in-ptx PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
# Each instruction rounds once, in the direction that it names.
target_compile_options(dtopt-stand-in-ptx PRIVATE -ffp-contract=off -frounding-math)
