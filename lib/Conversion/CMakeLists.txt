dtopt_compiler_library(DtoptConversion
  EntryWrappers.cpp
  Kernels.cpp
  LowerCommunication.cpp
  LowerStep.cpp
  LowerToRuntime.cpp
  Manifest.cpp
  RuntimeBuilder.cpp
  LINK DtoptTransforms)
