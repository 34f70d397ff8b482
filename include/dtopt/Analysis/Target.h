// What each target can do. Passes ask here instead of testing a target's name.

#ifndef DTOPT_ANALYSIS_TARGET_H
#define DTOPT_ANALYSIS_TARGET_H

#include "dtopt/Dialect/Dialect.h"

namespace dtopt {

struct Target {
  /// What follows when ranks launch work on two groups in different orders.
  enum class LaunchOrder : uint8_t { Harmless, Risky, Hangs };

  llvm::StringLiteral name;
  DeviceKind device;
  LaunchOrder launchOrder;
  double defaultBufferMb;
  /// Whether dtopt-lower-to-runtime can generate code for it.
  bool hasBackEnd;

  /// Whether each rank needs a device to itself.
  bool hasExclusiveDevices() const { return device != DeviceKind::Cpu; }
};

/// Null if there is no such target.
const Target *lookUpTarget(llvm::StringRef name);
/// The same, with an error at `loc`.
const Target *findTarget(llvm::StringRef name, mlir::Location loc);

/// Checks that the elements of everything that `root` communicates can travel.
mlir::LogicalResult verifyWireTypes(mlir::Operation *root);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_TARGET_H
