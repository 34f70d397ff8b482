# dtopt._runtime, which runs compiled modules inside Python.

if(Python3_EXECUTABLE AND NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE ${Python3_EXECUTABLE})
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 2.10 CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The package needs Python's headers, which Debian has in python3-dev")
  endif()
  message(STATUS "No nanobind or no Python headers: dtopt.Job and the optimizers are left out")
  return()
endif()

if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
# With -Os, the checksums would not be vectorized.
nanobind_add_module(_runtime NOMINSIZE NB_STATIC NB_DOMAIN dtopt NB_SUPPRESS_WARNINGS ${abi}
  Buffer.cpp Checksum.cpp Communicator.cpp ControlChannel.cpp Device.cpp Faults.cpp Job.cpp
  Module.cpp Scans.cpp)
dtopt_unity_build(_runtime)
target_include_directories(_runtime PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_link_libraries(_runtime PRIVATE dtopt_runtime dtopt_cpu dtopt_cuda ${CMAKE_DL_LIBS})
set_target_properties(_runtime PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
