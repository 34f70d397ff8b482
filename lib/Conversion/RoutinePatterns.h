// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The values of a routine once it is lowered. Each of the dialect's handles is
// a pointer to its struct in dtopt-c/Module.h, and a future is an i64. A buffer
// is a pointer, and with a dynamic dimension a pointer and its element count.

#ifndef DTOPT_LIB_CONVERSION_ROUTINEPATTERNS_H
#define DTOPT_LIB_CONVERSION_ROUTINEPATTERNS_H

#include "Lowering.h"
#include "Patterns.h"

namespace dtopt {

class RoutineValues {
public:
  explicit RoutineValues(Lowering &lowering)
      : builder(lowering.builder), lowering(lowering) {}

  RoutineValues(const RoutineValues &) = delete;
  RoutineValues &operator=(const RoutineValues &) = delete;
  virtual ~RoutineValues() = default;

  static mlir::Type bufferType(mlir::MLIRContext *context);

  RuntimeBuilder &builder;

protected:
  mlir::Value makeBuffer(mlir::Type type, mlir::Value address,
                         mlir::Value elements);
  mlir::Value addressOf(mlir::Value buffer);
  /// `written` is the buffer before its conversion.
  mlir::Value sizeOf(mlir::Value buffer, mlir::Value written);
  static mlir::Type elementOf(mlir::Value written) {
    return llvm::cast<mlir::MemRefType>(written.getType()).getElementType();
  }
  mlir::Value dtypeOf(mlir::Type type) { return builder.i64(dtypeWord(type)); }
  /// An index as an i64, or else `otherwise`.
  mlir::Value word(mlir::Value index, int64_t otherwise = DTOPT_NONE);
  mlir::Value times(mlir::Value count, int64_t factor);
  mlir::Value null();
  /// Offsets are in bytes.
  mlir::Value fieldAt(mlir::Value record, size_t offset);
  mlir::Value loadWord(mlir::Value record, size_t offset);
  mlir::Value loadPointer(mlir::Value record, size_t offset);

  Lowering &lowering;
};

/// For the ops of BucketOps.td.
std::unique_ptr<RoutineValues>
addBucketPatterns(mlir::RewritePatternSet &patterns,
                  const mlir::TypeConverter &types, Lowering &lowering);
/// For those of CollectiveOps.td and ComputeOps.td.
std::unique_ptr<RoutineValues>
addWorkPatterns(mlir::RewritePatternSet &patterns,
                const mlir::TypeConverter &types, Lowering &lowering);
/// For calls of a host's functions, and the casts of their buffers.
std::unique_ptr<RoutineValues>
addHostPatterns(mlir::RewritePatternSet &patterns,
                const mlir::TypeConverter &types, Lowering &lowering);
/// Gives those functions the types that the converted calls will have.
mlir::LogicalResult
declareHostFunctions(RuntimeBuilder &builder,
                     llvm::ArrayRef<mlir::Operation *> routines);

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_ROUTINEPATTERNS_H
