include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# dtopt-run reads and writes its other files with this too.
add_library(DtoptSafetensors STATIC
  Checkpoint/Draft.cpp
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
  Core/EarlyStarts.cpp
  Core/Entries.cpp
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
  Core/Rehearsal.cpp
  Core/RoutineApi.cpp
  Core/Rule.cpp
  Core/Shard.cpp
  Core/Storage.cpp
  Core/Tunings.cpp
  Core/Unused.cpp
  Core/Wording.cpp
  Watch/Claims.cpp
  Watch/Post.cpp
  Watch/RollCall.cpp
  Watch/Watch.cpp
  Watch/WatchApi.cpp
  LINK DtoptSupport DtoptSafetensors ZLIB::ZLIB)

add_library(DtoptHostProduct OBJECT Cpu/Product.cpp)
set_target_properties(DtoptHostProduct PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(DtoptHostProduct PUBLIC PkgConfig::OpenBLAS)
dtopt_runtime_library(dtopt_cpu Cpu/CopyForForks.cpp Cpu/Device.cpp Cpu/SharedMemory.cpp
  LINK DtoptHostProduct)

dtopt_runtime_library(dtopt_mpi
  Mpi/Communicator.cpp
  Mpi/Mail.cpp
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
  Cuda/Gpu.cpp
  Cuda/Lane.cpp
  Cuda/Libraries.cpp
  Cuda/Products.cpp
  Cuda/Queues.cpp
  Cuda/Watchdog.cpp
  LINK dtopt_runtime Threads::Threads ${CMAKE_DL_LIBS})

if(DTOPT_XPU_FOUND)
  dtopt_xpu_library(dtopt_xpu
    INCLUDES ${DTOPT_XPU_INCLUDE_DIRS} LINK ${DTOPT_XPU_LIBRARIES} DEFINE ${DTOPT_XPU_MACROS})
endif()
