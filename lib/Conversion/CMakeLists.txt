dtopt_compiler_library(DtoptConversion
  BucketLoops.cpp
  EntryWrappers.cpp
  Gpu/EmbedPtx.cpp
  Gpu/ForeignKernel.cpp
  Gpu/GpuModule.cpp
  Gpu/KeepScalarsOnDevice.cpp
  Gpu/OffloadToGpu.cpp
  Gpu/Ptx.cpp
  Kernels/CpuKernel.cpp
  Kernels/GpuKernel.cpp
  Kernels/Kernel.cpp
  Kernels/KernelSet.cpp
  Kernels/StepKernels.cpp
  Kernels/VectorKernel.cpp
  Kernels/XpuKernel.cpp
  LowerCommunication.cpp
  LowerStep.cpp
  LowerToRuntime.cpp
  Manifest.cpp
  RuntimeBuilder.cpp
  StridedCopies.cpp
  WireForms.cpp
  LINK DtoptTransforms)
target_include_directories(DtoptConversion PRIVATE .)
