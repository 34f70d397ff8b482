dtopt_compiler_library(DtoptScheduling
  BucketRoutines.cpp
  Builders.cpp
  ExpandExactSums.cpp
  ExpandOrthogonalize.cpp
  ExpandRules.cpp
  KeptValues.cpp
  LayerMemory.cpp
  LayerProducts.cpp
  LayerRoutine.cpp
  RuleEvaluator.cpp
  ScheduleStep.cpp
  ShardMatrices.cpp
  ShareMemory.cpp
  UpdateRoutines.cpp
  LINK DtoptTransforms)
