# Finds Kunlun's SDK, and declares the back end that is built against it.

set(DTOPT_XPU_ROOT "$ENV{XPU_ROOT}" CACHE PATH
  "The folder into which XRE, XHPC (or XDNN) and XCCL were unpacked")

# dtopt_find_xpu_part(<name> <header> <library> <pattern of its own folder>...)
function(dtopt_find_xpu_part name header library)
  set(roots "")
  if(DTOPT_XPU_ROOT)
    list(TRANSFORM ARGN PREPEND ${DTOPT_XPU_ROOT}/)
    list(TRANSFORM ARGN APPEND /include/${header})
    file(GLOB roots ${ARGN})
    list(TRANSFORM roots REPLACE "/include/${header}$" "")
    list(LENGTH roots count)
    if(count GREATER 1 AND NOT (DTOPT_${name}_INCLUDE_DIR AND DTOPT_${name}_LIBRARY))
      list(JOIN roots " and " roots)
      message(FATAL_ERROR "${name} is in ${roots}. Remove all but one, or set "
        "DTOPT_${name}_INCLUDE_DIR and DTOPT_${name}_LIBRARY.")
    endif()
  endif()
  list(APPEND roots ${DTOPT_XPU_ROOT} /usr/local/xpu)
  # NVIDIA has a header of the same name as XBLAS's.
  set(only "")
  if(name STREQUAL XBLAS)
    set(only NO_DEFAULT_PATH)
  endif()
  # Paddle's build merges the parts into one folder, with these below include/.
  find_path(DTOPT_${name}_INCLUDE_DIR ${header} HINTS ${roots} ${only}
    PATH_SUFFIXES include/xre include/xhpc/xblas include include/xpu)
  find_library(DTOPT_${name}_LIBRARY ${library} HINTS ${roots} PATH_SUFFIXES so lib lib64)
  if(DTOPT_${name}_INCLUDE_DIR AND DTOPT_${name}_LIBRARY)
    set(DTOPT_XPU_INCLUDE_DIRS ${DTOPT_XPU_INCLUDE_DIRS} ${DTOPT_${name}_INCLUDE_DIR} PARENT_SCOPE)
    set(DTOPT_XPU_LIBRARIES ${DTOPT_XPU_LIBRARIES} ${DTOPT_${name}_LIBRARY} PARENT_SCOPE)
  elseif(DTOPT_XPU_ROOT)
    message(FATAL_ERROR
      "DTOPT_XPU_ROOT is ${DTOPT_XPU_ROOT}, but ${header} or lib${library} is not "
      "there. Set DTOPT_${name}_INCLUDE_DIR and DTOPT_${name}_LIBRARY.")
  else()
    set(DTOPT_XPU_FOUND OFF PARENT_SCOPE)
  endif()
endfunction()

set(DTOPT_XPU_FOUND ON)
dtopt_find_xpu_part(XRE xpu/runtime.h xpurt xre*)
dtopt_find_xpu_part(XDNN xpu/xdnn.h xpuapi xhpc*/xdnn xdnn*)
dtopt_find_xpu_part(BKCL bkcl.h bkcl xccl*)

# XRE 5, which is for Kunlun 3, is the first to imitate CUDA's runtime. XHPC has
# XBLAS for older ones too.
cmake_path(REPLACE_FILENAME DTOPT_XRE_LIBRARY libcudart.so OUTPUT_VARIABLE cudart)
if(DTOPT_XPU_FOUND AND EXISTS ${cudart})
  dtopt_find_xpu_part(XBLAS cublasLt.h xpu_blas xhpc*/xblas xblas*)
  set(DTOPT_XPU_MACROS DTOPT_XPU_XRE5)
endif()

include(CheckCXXSourceCompiles)

# dtopt_xpu_library(<name> INCLUDES <folder>... LINK <library>... [DEFINE <macro>...])
function(dtopt_xpu_library name)
  cmake_parse_arguments(ARG "" "" "INCLUDES;LINK;DEFINE" ${ARGN})
  set(sources Communicator Device Gemm Group Kernels Xpu)
  list(TRANSFORM sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/lib/Runtime/Xpu/\\0.cpp")
  dtopt_runtime_library(${name} ${sources}
    LINK dtopt_runtime DtoptHostGemm Threads::Threads ${ARG_LINK})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
  target_include_directories(${name} SYSTEM PRIVATE ${ARG_INCLUDES})
  target_compile_definitions(${name} PRIVATE ${ARG_DEFINE})

  set(CMAKE_REQUIRED_INCLUDES ${ARG_INCLUDES})
  list(TRANSFORM ARG_DEFINE PREPEND -D OUTPUT_VARIABLE CMAKE_REQUIRED_DEFINITIONS)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  # An SDK whose BKCL has no bf16 is taken to have no such cast either.
  set(BF16 "BKCL_BFLOAT16 + sizeof(bfloat16)")
  set(INT_WITH_LL "sizeof(int_with_ll_t)")
  foreach(feature BF16 INT_WITH_LL)
    check_cxx_source_compiles("
      #include <bkcl.h>
      #include <xpu/xdnn.h>
      int probe = ${${feature}};" ${name}_HAS_${feature})
    if(${name}_HAS_${feature})
      target_compile_definitions(${name} PRIVATE DTOPT_XPU_HAS_${feature})
    endif()
  endforeach()
endfunction()
