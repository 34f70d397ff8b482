dtopt_compiler_library(DtoptFrontend
  Frontend.cpp InputFiles.cpp JsonDiagnostics.cpp OutOfMemory.cpp TextLimits.cpp
  LINK DtoptTarget)
target_include_directories(DtoptFrontend PUBLIC .)
