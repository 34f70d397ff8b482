dtopt_compiler_library(DtoptDialect
  Attributes.cpp
  Bytecode.cpp
  CommunicationOps.cpp
  DeclarationOps.cpp
  Diagnostics.cpp
  Dialect.cpp
  DialectAttributes.cpp
  Model.cpp
  ModelBuilder.cpp
  ModelChecks.cpp
  Ops.cpp
  Real.cpp
  StepOps.cpp
  Syntax.cpp
  UpdateRuleOps.cpp
  Verification.cpp
  LINK DtoptSupport)
