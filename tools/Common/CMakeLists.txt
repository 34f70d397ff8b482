dtopt_compiler_library(DtoptFrontend Frontend.cpp JsonDiagnostics.cpp LINK DtoptTarget)
target_include_directories(DtoptFrontend PUBLIC .)
target_compile_definitions(DtoptFrontend PRIVATE
  DTOPT_C_COMPILER="${CMAKE_C_COMPILER}"
  DTOPT_RUNTIME_FILE="$<TARGET_SONAME_FILE_NAME:dtopt_runtime>")
