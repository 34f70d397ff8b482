add_executable(dtopt-test-host recording-host.c)
target_link_libraries(dtopt-test-host PRIVATE dtopt_runtime dtopt_cpu dtopt_mpi ${CMAKE_DL_LIBS})

add_executable(dtopt-test-checkpoint checkpoint-host.c)
target_link_libraries(dtopt-test-checkpoint PRIVATE dtopt_runtime dtopt_cpu dtopt_mpi ${CMAKE_DL_LIBS})
add_library(dtopt-test-disk MODULE faulty-disk.c)
target_link_libraries(dtopt-test-disk PRIVATE ${CMAKE_DL_LIBS})

add_executable(dtopt-test-mpi mpi-pieces.c)
target_link_libraries(dtopt-test-mpi PRIVATE dtopt_mpi)

foreach(name faults large recovery soak threads)
  add_executable(dtopt-test-${name} ${name}-host.cpp)
  target_link_libraries(dtopt-test-${name} PRIVATE
    dtopt_runtime dtopt_cpu dtopt_mpi Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

add_custom_target(dtopt-test-programs ALL)
add_dependencies(dtopt-test-programs
  dtopt-example-train dtopt-test-host dtopt-test-mpi dtopt-test-threads
  dtopt-test-checkpoint dtopt-test-disk dtopt-test-faults dtopt-test-large dtopt-test-recovery
  dtopt-test-soak dtopt-stand-in-test-ptx dtopt-stand-in-test-xpu)

# The XPU back end, built against each generation of the stand-in SDK.
set(macros_of_xpu-legacy STAND_IN_XPU_LEGACY)
set(macros_of_xpu-xre5 STAND_IN_XPU_XRE5 DTOPT_XPU_XRE5)
foreach(generation xpu xpu-legacy xpu-xre5)
  set(name dtopt-test-${generation})
  dtopt_xpu_library(${name}
    INCLUDES ${PROJECT_SOURCE_DIR}/test/StandIns/Xpu/include DEFINE ${macros_of_${generation}}
    LINK dtopt-stand-in-xpurt dtopt-stand-in-xpuapi dtopt-stand-in-bkcl)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME dtopt_xpu
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/stand-ins/${generation})
  add_dependencies(dtopt-test-programs ${name})
endforeach()

if(DTOPT_CUDA_INCLUDE_DIR)
  include_directories(SYSTEM ${DTOPT_CUDA_INCLUDE_DIR})
  add_executable(dtopt-test-graph graph-host.c)
  target_link_libraries(dtopt-test-graph PRIVATE
    dtopt_runtime dtopt_cuda dtopt_mpi dtopt-stand-in-cuda ${CMAKE_DL_LIBS})
  add_library(dtopt-test-cuda-headers OBJECT cuda-headers.cpp)
  target_include_directories(dtopt-test-cuda-headers PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
  add_dependencies(dtopt-test-programs
    dtopt-test-graph dtopt-test-cuda-headers dtopt-stand-in-test-cuda)
endif()
