# Under pip, makes the choices that utils/build makes. It comes before project().

find_program(DTOPT_CLANG clang-22)
find_program(DTOPT_CLANGXX clang++-22)
if(DTOPT_CLANG AND DTOPT_CLANGXX AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  set(CMAKE_C_COMPILER ${DTOPT_CLANG})
  set(CMAKE_CXX_COMPILER ${DTOPT_CLANGXX})
endif()

# With relative paths, pip's temporary checkouts share the cache.
find_program(DTOPT_CCACHE ccache)
if(DTOPT_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${CMAKE_CURRENT_SOURCE_DIR} ${DTOPT_CCACHE})
endif()
