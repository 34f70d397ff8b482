dtopt_compiler_library(DtoptScheduling
  BucketRoutines.cpp
  Builders.cpp
  ExpandExactSums.cpp
  ExpandOrthogonalize.cpp
  ExpandRules.cpp
  LayerGemms.cpp
  LayerMemory.cpp
  LayerRoutine.cpp
  RuleEvaluator.cpp
  ScheduleStep.cpp
  ShardMatrices.cpp
  ShareMemory.cpp
  StorageFormats.cpp
  UpdateRoutines.cpp
  LINK DtoptTransforms)
