# Strict stand-ins for the vendors' libraries. See README.md.

set(DTOPT_STAND_IN_DIR ${PROJECT_BINARY_DIR}/test/stand-ins)

# dtopt_stand_in(<name> <source>... [AS <vendor>/<library>] [SOVERSION <n>]
#                [LINK <library>...])
function(dtopt_stand_in name)
  cmake_parse_arguments(ARG "" "AS;SOVERSION" "LINK" ${ARGN})
  set(target dtopt-stand-in-${name})
  add_library(${target} SHARED ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${target} PRIVATE ${ARG_LINK})
  target_compile_options(${target} PRIVATE -ffp-contract=off)
  # Pending work and the fault handler must outlive a dlclose.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  if(NOT DTOPT_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:-z,defs)
  endif()
  set(folder "")
  if(ARG_AS)
    cmake_path(GET ARG_AS PARENT_PATH folder)
    cmake_path(GET ARG_AS FILENAME library)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${library})
  endif()
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${DTOPT_STAND_IN_DIR}/${folder})
  if(ARG_SOVERSION)
    set_target_properties(${target} PROPERTIES SOVERSION ${ARG_SOVERSION})
  endif()
endfunction()

add_subdirectory(Machine)
add_subdirectory(Ptx)
if(DTOPT_CUDA_INCLUDE_DIR)
  add_subdirectory(Cuda)
endif()
add_subdirectory(Xpu)
add_subdirectory(SelfTest)
