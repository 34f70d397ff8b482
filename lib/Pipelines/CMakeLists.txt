dtopt_compiler_library(DtoptPipelines
  LowerToLLVM.cpp
  Pipeline.cpp
  PrepareForLLVM.cpp
  LINK DtoptConversion)
