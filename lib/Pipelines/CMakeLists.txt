dtopt_compiler_library(DtoptPipelines
  DecomposeForeignOps.cpp
  LowerToLLVM.cpp
  Pipeline.cpp
  PrepareForLLVM.cpp
  LINK DtoptConversion)
