dtopt_compiler_library(DtoptPipelines
  CopySharedTensors.cpp
  DecomposeForeignOps.cpp
  EraseSigns.cpp
  LowerToLLVM.cpp
  Pipeline.cpp
  PrepareForLLVM.cpp
  Registration.cpp
  LINK DtoptConversion)
