dtopt_compiler_library(DtoptFrontend Frontend.cpp JsonDiagnostics.cpp LINK DtoptTarget)
target_include_directories(DtoptFrontend PUBLIC .)
