include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# dtopt-run reads and writes its other files with this too.
add_library(DtoptSafetensors STATIC
  Checkpoint/AtomicFile.cpp
  Checkpoint/File.cpp
  Checkpoint/HeaderParser.cpp
  Checkpoint/Safetensors.cpp)
set_target_properties(DtoptSafetensors PROPERTIES CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(DtoptSafetensors INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(DtoptSafetensors PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

dtopt_runtime_library(dtopt_runtime
  Checkpoint/CheckpointApi.cpp
  Checkpoint/Checksums.cpp
  Checkpoint/Format.cpp
  Checkpoint/Load.cpp
  Checkpoint/Match.cpp
  Checkpoint/Peers.cpp
  Checkpoint/Runs.cpp
  Checkpoint/Save.cpp
  Core/AllToAll.cpp
  Core/Backend.cpp
  Core/Batch.cpp
  Core/Bucket.cpp
  Core/BucketBatches.cpp
  Core/Checks.cpp
  Core/Cohort.cpp
  Core/CompilerHelpers.cpp
  Core/Entries.cpp
  Core/Formatting.cpp
  Core/GradientReducer.cpp
  Core/Groups.cpp
  Core/HostApi.cpp
  Core/HostStorage.cpp
  Core/Job.cpp
  Core/Memory.cpp
  Core/ModuleApi.cpp
  Core/Network.cpp
  Core/Node.cpp
  Core/Ownership.cpp
  Core/Params.cpp
  Core/Profile.cpp
  Core/RoutineApi.cpp
  Core/Rule.cpp
  Core/Shard.cpp
  Core/StagedPieces.cpp
  Core/Storage.cpp
  Core/Tunings.cpp
  Core/Unused.cpp
  Core/WarmUp.cpp
  Watch/ControlChannel.cpp
  Watch/DesyncDetector.cpp
  Watch/StragglerReport.cpp
  Watch/Watch.cpp
  Watch/WatchApi.cpp
  LINK DtoptSupport DtoptSafetensors ZLIB::ZLIB)

add_library(DtoptHostGemm OBJECT Cpu/Gemm.cpp)
set_target_properties(DtoptHostGemm PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(DtoptHostGemm PUBLIC PkgConfig::OpenBLAS)
dtopt_runtime_library(dtopt_cpu Cpu/CopyForForks.cpp Cpu/Device.cpp Cpu/SharedMemory.cpp
  LINK DtoptHostGemm)

dtopt_runtime_library(dtopt_mpi
  Mpi/Communicator.cpp
  Mpi/ControlChannel.cpp
  Mpi/OwnerExchange.cpp
  Mpi/Progress.cpp
  Mpi/Reductions.cpp
  Mpi/Request.cpp
  Mpi/World.cpp
  LINK dtopt_runtime)
target_link_libraries(dtopt_mpi PUBLIC MPI::MPI_C)
target_compile_definitions(dtopt_mpi PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)

dtopt_runtime_library(dtopt_cuda
  Cuda/Communicator.cpp
  Cuda/Device.cpp
  Cuda/Gemm.cpp
  Cuda/Gpu.cpp
  Cuda/Libraries.cpp
  Cuda/NcclComm.cpp
  Cuda/Queues.cpp
  Cuda/Watchdog.cpp
  LINK dtopt_runtime Threads::Threads ${CMAKE_DL_LIBS})

if(DTOPT_XPU_FOUND)
  dtopt_xpu_library(dtopt_xpu
    INCLUDES ${DTOPT_XPU_INCLUDE_DIRS} LINK ${DTOPT_XPU_LIBRARIES} DEFINE ${DTOPT_XPU_MACROS})
endif()
