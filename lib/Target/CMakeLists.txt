dtopt_compiler_library(DtoptTarget
  Header.cpp
  ObjectFile.cpp
  SharedLibrary.cpp
  LINK DtoptPipelines ${CMAKE_DL_LIBS})
set_property(SOURCE SharedLibrary.cpp PROPERTY COMPILE_DEFINITIONS
  DTOPT_LLVM_TOOLS="${LLVM_TOOLS_BINARY_DIR}"
  DTOPT_RUNTIME_FILE="$<TARGET_SONAME_FILE_NAME:dtopt_runtime>")
