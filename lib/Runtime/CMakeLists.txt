include_directories(${CMAKE_CURRENT_SOURCE_DIR})

dtopt_runtime_library(dtopt_runtime
  Core/Backend.cpp
  Core/Batch.cpp
  Core/Bucket.cpp
  Core/CompilerHelpers.cpp
  Core/Entries.cpp
  Core/Groups.cpp
  Core/HostApi.cpp
  Core/Job.cpp
  Core/MatrixUpdate.cpp
  Core/ModuleApi.cpp
  LINK DtoptSupport)

dtopt_runtime_library(dtopt_cpu
  Cpu/Device.cpp
  Cpu/NewtonSchulz.cpp
  LINK PkgConfig::OpenBLAS)

dtopt_runtime_library(dtopt_mpi
  Mpi/Communicator.cpp
  Mpi/OwnerExchange.cpp
  Mpi/Reductions.cpp
  Mpi/Request.cpp)
target_link_libraries(dtopt_mpi PUBLIC MPI::MPI_C)
target_compile_definitions(dtopt_mpi PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
