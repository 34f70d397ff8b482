# Finds Kunlun's SDK, and declares the back end that is built against it.

set(DTOPT_XPU_ROOT "$ENV{XPU_ROOT}" CACHE PATH
  "The folder that has XRE, XDNN and BKCL, in it or in xre/, xdnn/ and xccl/")

set(DTOPT_XPU_FOUND ON)
foreach(part "XRE;xpu/runtime.h;xpurt" "XDNN;xpu/xdnn.h;xpuapi" "BKCL;bkcl.h;bkcl")
  list(POP_FRONT part name header library)
  set(roots ${DTOPT_XPU_ROOT} /usr/local/xpu)
  if(DTOPT_XPU_ROOT)
    list(APPEND roots ${DTOPT_XPU_ROOT}/xre ${DTOPT_XPU_ROOT}/xdnn ${DTOPT_XPU_ROOT}/xccl)
  endif()
  find_path(DTOPT_${name}_INCLUDE_DIR ${header}
    HINTS ${roots} PATH_SUFFIXES include include/xpu)
  find_library(DTOPT_${name}_LIBRARY ${library}
    HINTS ${roots} PATH_SUFFIXES so lib lib64)
  if(DTOPT_${name}_INCLUDE_DIR AND DTOPT_${name}_LIBRARY)
    list(APPEND DTOPT_XPU_INCLUDE_DIRS ${DTOPT_${name}_INCLUDE_DIR})
    list(APPEND DTOPT_XPU_LIBRARIES ${DTOPT_${name}_LIBRARY})
  elseif(DTOPT_XPU_ROOT)
    message(FATAL_ERROR
      "DTOPT_XPU_ROOT is ${DTOPT_XPU_ROOT}, but ${header} or lib${library} is not "
      "there. Set DTOPT_${name}_INCLUDE_DIR and DTOPT_${name}_LIBRARY.")
  else()
    set(DTOPT_XPU_FOUND OFF)
  endif()
endforeach()

include(CheckCXXSourceCompiles)

# dtopt_xpu_library(<name> INCLUDES <folder>... LINK <library>... [DEFINE <macro>...])
function(dtopt_xpu_library name)
  cmake_parse_arguments(ARG "" "" "INCLUDES;LINK;DEFINE" ${ARGN})
  set(sources Communicator Device Group Kernels Product Xpu)
  list(TRANSFORM sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/lib/Runtime/Xpu/\\0.cpp")
  dtopt_runtime_library(${name} ${sources}
    LINK dtopt_runtime DtoptHostProduct Threads::Threads ${ARG_LINK})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
  target_include_directories(${name} SYSTEM PRIVATE ${ARG_INCLUDES})
  target_compile_definitions(${name} PRIVATE ${ARG_DEFINE})

  # An SDK whose BKCL has no bf16 is taken to have no such cast either.
  set(CMAKE_REQUIRED_INCLUDES ${ARG_INCLUDES})
  list(TRANSFORM ARG_DEFINE PREPEND -D OUTPUT_VARIABLE CMAKE_REQUIRED_DEFINITIONS)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_cxx_source_compiles("
    #include <bkcl.h>
    #include <xpu/xdnn.h>
    int probe = BKCL_BFLOAT16 + sizeof(bfloat16);" ${name}_HAS_BF16)
  if(${name}_HAS_BF16)
    target_compile_definitions(${name} PRIVATE DTOPT_XPU_HAS_BF16)
  endif()
endfunction()
