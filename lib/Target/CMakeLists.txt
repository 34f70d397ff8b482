dtopt_compiler_library(DtoptTarget Header.cpp ObjectFile.cpp LINK DtoptPipelines)
