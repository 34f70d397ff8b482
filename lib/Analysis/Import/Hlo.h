// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the importers of StableHLO share. They know its ops and attributes only
// by their names and their text, so the dialects need not be registered.

#ifndef DTOPT_LIB_ANALYSIS_IMPORT_HLO_H
#define DTOPT_LIB_ANALYSIS_IMPORT_HLO_H

#include "Importers.h"
#include "llvm/ADT/StringMap.h"

namespace dtopt::foreign {

/// Of an op of StableHLO or MHLO without the dialect, and of Shardy's with it.
llvm::StringRef hloName(mlir::Operation *op);

/// From the op's properties or its other attributes; null if it has none.
mlir::Attribute findAttribute(mlir::Operation *op, llvm::StringRef name);
/// The same as it is printed; empty if it has none.
std::string formatAttribute(mlir::Operation *op, llvm::StringRef name);
/// The handle of its channel_handle, or 0.
int64_t channelOf(mlir::Operation *op);
/// The rows of a matrix of device numbers, without the -1s that pad them.
std::optional<Instances> readDeviceLists(mlir::Operation *op,
                                         llvm::StringRef name);

/// One module's program, and the devices that it numbers.
struct Stage {
  /// Rank `first + replica * partitions + partition` is that device.
  int64_t replicas = 1, partitions = 1;
  Rank first = 0;
  /// Without the module's two counts, every kind of number names a device.
  bool hasCounts = false;
  /// Whether it works on whole arrays, outside the regions of shard_map.
  bool isGlobal = false;
  /// The axes of each sdy.mesh that has all partitions, in their own order.
  llvm::MapVector<mlir::StringAttr, std::vector<Axis>> meshes;
  llvm::SmallVector<mlir::FunctionOpInterface> functions;
  /// Those that may be imported, outer ones first.
  llvm::SmallVector<mlir::Operation *> ops;
  /// The results of shard_map that are the same array for all devices.
  llvm::DenseSet<mlir::Value> agreedArrays;
  /// Arguments of shard_map that are cut along all axes and may still be equal.
  /// Without check_vma, JAX keeps so what the gradient needs.
  llvm::DenseSet<mlir::Value> keptShards;

  int64_t countDevices() const { return replicas * partitions; }
};

/// Declares the mesh and the entries. None if the module has no StableHLO, or
/// if its devices are not the mesh's.
std::vector<Stage> declareStages(Declarations &declarations);

/// Of one value.
struct ValueSharding {
  std::string mesh;
  /// The manual axes along which it differs.
  std::set<std::string> axes;
  /// As it is written, which also says which dimension each of them cuts.
  std::string text;
};

/// From `#sdy.sharding_per_value<[<@mesh, [{"x"}, {}], replicated={"y"}>]>`.
std::vector<ValueSharding> readShardings(mlir::Operation *op,
                                         llvm::StringRef name);
/// Whether the op is a well-formed manual or named computation of Shardy.
bool isHloComputation(mlir::Operation *op);

/// Fills agreedArrays and keptShards, from the ops as they were written.
void findVariance(Stage &stage);

bool isHloTransfer(mlir::Operation *op);
/// Takes each op that isHloTransfer(), and the ids of devices, out of `ops`.
void importHloCommunication(Declarations &declarations,
                            llvm::MutableArrayRef<Stage> stages);

/// Each of these tells whether it has replaced the op.
bool importHloSharding(Declarations &declarations, const Stage &stage,
                       mlir::Operation *op);
bool importHloScalar(mlir::Operation *op);

/// Moves the one block of `from` into `to`, and ends it with an scf.yield.
void moveHloBody(mlir::Region &from, mlir::Region &to);
/// Whether the region is one block with these numbers of arguments and results.
bool hasHloBody(mlir::Region &region, size_t arguments, size_t results);

} // namespace dtopt::foreign

#endif // DTOPT_LIB_ANALYSIS_IMPORT_HLO_H
