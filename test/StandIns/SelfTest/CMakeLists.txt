add_library(dtopt-stand-in-scenario STATIC Scenario.cpp)

if(DTOPT_CUDA_INCLUDE_DIR)
  add_executable(dtopt-stand-in-test-cuda CudaDriver.cpp CudaLibraries.cpp CudaMain.cpp)
  target_include_directories(dtopt-stand-in-test-cuda SYSTEM PRIVATE ${DTOPT_CUDA_INCLUDE_DIR})
  target_link_libraries(dtopt-stand-in-test-cuda PRIVATE dtopt-stand-in-scenario
    dtopt-stand-in-cuda dtopt-stand-in-cublas dtopt-stand-in-nccl dtopt-stand-in-nvtx)
endif()

add_executable(dtopt-stand-in-test-xpu Xpu.cpp)
target_link_libraries(dtopt-stand-in-test-xpu PRIVATE dtopt-stand-in-scenario
  dtopt-stand-in-xpurt dtopt-stand-in-xpuapi dtopt-stand-in-bkcl)
