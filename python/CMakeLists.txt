# Lays the package out in build/python as it is in the wheel, with links in place of copies.

set(package ${CMAKE_CURRENT_BINARY_DIR}/dtopt)
file(MAKE_DIRECTORY ${package})
file(GLOB present ${package}/*)
foreach(path IN LISTS present)
  if(IS_SYMLINK ${path} AND NOT EXISTS ${path})
    file(REMOVE ${path})
  endif()
endforeach()

file(GLOB entries CONFIGURE_DEPENDS dtopt/*)
list(FILTER entries EXCLUDE REGEX "/__pycache__$")
foreach(path IN LISTS entries CMAKE_RUNTIME_OUTPUT_DIRECTORY CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()

add_subdirectory(bindings)
