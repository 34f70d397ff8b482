// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What each target can do. Passes ask here instead of testing a target's name.

#ifndef DTOPT_ANALYSIS_TARGET_H
#define DTOPT_ANALYSIS_TARGET_H

#include "dtopt/Analysis/Choices.h"
#include "dtopt/Dialect/Interfaces.h"

namespace dtopt {

struct ParamInfo;

/// The form in which a transfer's elements are sent.
struct Wire {
  mlir::Type type;
  std::optional<Reduction> reduction;

  bool operator==(const Wire &) const = default;
};

struct Target {
  /// What follows when ranks launch work on two groups in different orders.
  enum class LaunchOrder : uint8_t { Harmless, Risky, Hangs };
  /// What the step's kernels are. Foreign code runs on the host unless they are
  /// Gpu.
  enum class Kernels : uint8_t { Vector, Gpu, LibraryCalls };
  /// What its communication library can do.
  struct Library {
    bool hasMean, keepsNaN, reducesI1, reducesI8, hasBf16, broadcastsAnyType;
    /// Whether it adds 16-bit floats in f32, where a ring rounds at each rank.
    bool roundsOnce;
  };

  llvm::StringLiteral name;
  DeviceKind device;
  LaunchOrder launchOrder;
  Kernels kernels;
  Library library;
  double defaultBufferMb;
  /// Whether one bucket can be in flight while another is updated.
  bool overlapsCommunication;
  /// Whether it has GEMMs on 16-bit floats, and so iterates in f16 by default.
  bool hasTensorCores;
  /// Matrices of one form are iterated together up to this many elements.
  int64_t batchElements;

  /// Whether each rank needs a device to itself.
  bool hasExclusiveDevices() const { return device != DeviceKind::Cpu; }
  bool hasTensorsOnHost() const { return kernels == Kernels::LibraryCalls; }
  /// Whether a rank's transfers are launches in one queue.
  bool splitsBatches() const { return launchOrder != LaunchOrder::Harmless; }
  /// Whether its library connects ranks when they first communicate.
  bool connectsLazily() const { return device == DeviceKind::Cuda; }
  /// Whether the host would have to wait to learn a computed float.
  bool hasScalarsOnDevice() const { return kernels == Kernels::Gpu; }

  /// Whether an entry's argument or result of this type is in device memory.
  bool isPassedOnDevice(mlir::Type type) const {
    return hasScalarsOnDevice() &&
           llvm::isa<mlir::TensorType, mlir::FloatType>(type);
  }

  /// `written` itself, or a form that the library has and that gives the same
  /// result. `terms` is the most tensors that are reduced into one.
  Wire wireFor(TransferKind kind, Wire written, int64_t terms) const;
  /// Whether its library would round such a reduction more than once.
  bool losesBits(mlir::Type type, int64_t terms) const {
    return !library.roundsOnce && terms > 2 &&
           type.getIntOrFloatBitWidth() == 16;
  }

  /// Whether such gradients get an exact sum; see dtopt/Support/ExactSum.h.
  bool sumsByAllToAll(mlir::Type type, int64_t terms) const {
    return kernels == Kernels::Gpu && losesBits(type, terms);
  }
  bool sumsByAllToAll(const ParamInfo &param) const;
  /// Whether its layers reach their owners from equal shards, by an all-to-all.
  bool shardsMatrices(const ParamInfo &param) const;
};

/// Null if there is no such target.
const Target *lookUpTarget(llvm::StringRef name);
/// The same, with an error at `loc`.
const Target *findTarget(llvm::StringRef name, mlir::Location loc);
const Target *findTarget(TargetKind kind, mlir::Location loc);
/// The one for which `module` has been placed, or null.
const Target *targetOf(mlir::Operation *module);

/// The type in which values of these float types are added or multiplied.
mlir::FloatType arithmeticTypeFor(mlir::TypeRange types);

/// Whether the ranks of a node may work in each other's buffers.
bool sharesMemory(mlir::Operation *module);

/// Checks that the elements of everything that `root` communicates can be sent.
mlir::LogicalResult verifyWireTypes(mlir::Operation *root);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_TARGET_H
