add_executable(dtopt-test-host recording-host.c)
target_link_libraries(dtopt-test-host PRIVATE dtopt_runtime dtopt_cpu dtopt_mpi ${CMAKE_DL_LIBS})

add_executable(dtopt-test-mpi mpi-pieces.c)
target_link_libraries(dtopt-test-mpi PRIVATE dtopt_mpi)

add_custom_target(dtopt-test-programs ALL)
add_dependencies(dtopt-test-programs
  dtopt-test-host dtopt-test-mpi dtopt-stand-in-test-ptx dtopt-stand-in-test-xpu)

# The XPU back end, built against each generation of the stand-in SDK.
foreach(generation xpu xpu-legacy)
  set(name dtopt-test-${generation})
  set(macro "")
  if(generation STREQUAL xpu-legacy)
    set(macro STAND_IN_XPU_LEGACY)
  endif()
  dtopt_xpu_library(${name}
    INCLUDES ${PROJECT_SOURCE_DIR}/test/StandIns/Xpu/include DEFINE ${macro}
    LINK dtopt-stand-in-xpurt dtopt-stand-in-xpuapi dtopt-stand-in-bkcl)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME dtopt_xpu
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/stand-ins/${generation})
  add_dependencies(dtopt-test-programs ${name})
endforeach()

if(DTOPT_CUDA_INCLUDE_DIR)
  add_dependencies(dtopt-test-programs dtopt-stand-in-test-cuda dtopt-stand-in-nvtx)
endif()
