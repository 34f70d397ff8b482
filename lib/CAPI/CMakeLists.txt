add_library(DtoptCAPI SHARED Compiler.cpp Dialect.cpp)
set_target_properties(DtoptCAPI PROPERTIES SOVERSION 1)
# libMLIR has no C API, so this library carries its core. As a file, because the
# target would bring a second, static MLIR.
target_link_libraries(DtoptCAPI PRIVATE
  -Wl,--whole-archive $<TARGET_FILE:MLIRCAPIIR> -Wl,--no-whole-archive DtoptTarget)
target_include_directories(DtoptCAPI SYSTEM INTERFACE "$<BUILD_INTERFACE:${MLIR_INCLUDE_DIRS}>")
target_link_options(DtoptCAPI PRIVATE LINKER:--no-undefined)
