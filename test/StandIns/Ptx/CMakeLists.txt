add_library(dtopt-stand-in-ptx STATIC
  AddressMap.cpp
  Builder.cpp
  Decode.cpp
  DecodeBits.cpp
  DecodeCompare.cpp
  DecodeControl.cpp
  DecodeConvert.cpp
  DecodeFloat.cpp
  DecodeInteger.cpp
  DecodeMove.cpp
  Lexer.cpp
  Parser.cpp
  Ptx.cpp
  Rounding.cpp
  Scheduler.cpp
  Statement.cpp
  Type.cpp)
dtopt_unity_build(dtopt-stand-in-ptx)
set_target_properties(dtopt-stand-in-ptx PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(dtopt-stand-in-ptx PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
# Each instruction rounds on its own.
target_compile_options(dtopt-stand-in-ptx PRIVATE -ffp-contract=off)

add_executable(dtopt-stand-in-test-ptx TestPtx.cpp)
target_link_libraries(dtopt-stand-in-test-ptx PRIVATE dtopt-stand-in-ptx)
set_target_properties(dtopt-stand-in-test-ptx PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
