// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The checks of a scheduled module's routines. None uses Tiling, Scratch or the
// scheduling passes.

#ifndef DTOPT_LIB_ANALYSIS_AUDIT_ROUTINES_H
#define DTOPT_LIB_ANALYSIS_AUDIT_ROUTINES_H

#include "Checks.h"
#include "dtopt/Schedule/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace dtopt::audit {

/// An op of a kernel, on a buffer that its launch gives.
struct Use {
  mlir::Operation *op;
  mlir::Value buffer;
  sched::Access access;
};

struct Schedule {
  template <typename Op>
  Op find(mlir::Attribute name) const {
    auto flat = llvm::dyn_cast_if_present<mlir::FlatSymbolRefAttr>(name);
    return flat ? symbols.lookup<Op>(flat.getAttr()) : Op();
  }
  llvm::SmallVector<Use> usesOf(sched::LaunchOp launch) const;

  const ModuleInfo &moduleInfo;
  mlir::SymbolTable symbols;
};

/// The buffer that `buffer` is a slice of, or another name for.
mlir::Value rootOf(mlir::Value buffer);
/// Which of its bucket's buffers that is, if any.
std::optional<sched::BufferKind> kindOf(mlir::Value buffer);
/// Nothing for a team.
std::optional<sched::GroupKind> groupOf(mlir::Value group);

/// An entry of dtsched.tiles.
struct Tile {
  int64_t rows, columns, offset, localOffset, localPitch, row, column, pitch;
};
/// Those that are not empty.
llvm::SmallVector<Tile> tilesOfMember(sched::TilesOp tiles, int64_t member);
/// The rows and columns that a member of the team has of a layer.
MatrixShape ownedShapeOf(const ParamInfo &param, int64_t member);

/// A loop over the batches of a layout.
struct LayerLoop {
  /// An index's least and greatest value in a batch of this many layers.
  std::optional<std::pair<uint64_t, uint64_t>>
  rangeOf(mlir::Value index, uint64_t layers, int depth = 8) const;
  /// How many layers or rounds `parts` has in such a batch; 0 if it is neither.
  uint64_t countOf(mlir::Value parts, uint64_t layers) const;
  /// Whether the launch goes over this rank's own tiles.
  bool isOwn(sched::LaunchOp launch) const;

  const Schedule &schedule;
  sched::ForEachBatchOp op;
  sched::LayoutOp layout;
  /// One of the layout's parameters.
  const ParamInfo &param;
  /// Of the team.
  uint64_t members;
};

mlir::LogicalResult checkLayouts(const Schedule &schedule);
mlir::LogicalResult checkBounds(const LayerLoop &loop);
mlir::LogicalResult checkPartials(const LayerLoop &loop);
/// `launches` write the weights of `param`'s layout in the step `update`.
mlir::LogicalResult checkCover(const Schedule &schedule,
                               mlir::Operation *update, const ParamInfo &param,
                               llvm::ArrayRef<sched::LaunchOp> launches);

/// What a routine does to its bucket, as far as other routines can tell.
enum class Effect : uint8_t {
  SumInNode,
  SumAcrossNodes,
  SumAmongCoOwners,
  GatherAmongCoOwners,
  GatherSums,
  Update,
  EachPiece,
  Pack,
  ShardParams,
  AllGatherAcrossNodes,
  AllGatherInNode,
  Unpack,
  Zero,
  ZeroPart,
  Multiply,
  NoteFactor,
  MarkScaled,
  AddSquares,
  Total,
  SumNorm,
  Barrier,
  Other,
};

/// One way through some routines that run on a bucket one after another. A
/// loop's body stands for its rounds.
class Path {
public:
  /// Runs `follow` for each way in which its choices can turn out. A norm has
  /// no bucket.
  static mlir::LogicalResult
  forEach(const Schedule &schedule, const Bucket *bucket,
          llvm::function_ref<mlir::LogicalResult(Path &)> follow);

  bool choose();
  bool &flag(sched::Flag which) { return flags[static_cast<size_t>(which)]; }
  /// Runs the routine that `user` names as `role`. It takes `scalars` after the
  /// bucket, and may leave these buffers in flight.
  mlir::LogicalResult run(mlir::Operation *user, llvm::StringRef role,
                          llvm::ArrayRef<mlir::Type> scalars = {},
                          llvm::ArrayRef<sched::BufferKind> mayKeep = {});
  /// What dtopt.wait_bucket does.
  void waitForKept() { inFlight.erase(nullptr); }

  llvm::SmallVector<Effect> effects;
  /// The launches that wrote the weights of each layout.
  llvm::DenseMap<mlir::Attribute, llvm::SmallVector<sched::LaunchOp, 1>>
      writers;
  /// How often the step was counted before the first weight was written.
  int counts = 0;
  bool isFirstInCohort = false, isWarmUp = false;
  std::optional<int64_t> amongCoOwners;

private:
  /// The ranks on which a value may differ.
  enum class Divergence : uint8_t { None, ShardInstances, Ranks };
  struct Known {
    Divergence divergence = Divergence::Ranks;
    /// Equal for values that are computed alike, in any routine.
    mlir::Attribute form;
    std::optional<int64_t> number;
  };
  /// A kind of the bucket's buffers, or the value of any other.
  using Storage = std::pair<int, const void *>;
  static Storage storageOf(sched::BufferKind kind) {
    return {static_cast<int>(kind), nullptr};
  }
  static Storage storageOf(mlir::Value buffer) {
    std::optional<sched::BufferKind> kind = kindOf(buffer);
    return kind ? storageOf(*kind) : Storage(-1, rootOf(buffer).getImpl());
  }

  Path(const Schedule &schedule, const Bucket *bucket,
       std::vector<bool> &choices);
  mlir::LogicalResult follow(mlir::Region &region, Divergence divergence);
  mlir::LogicalResult pass(mlir::Operation *op);
  mlir::LogicalResult passLoop(mlir::Operation *loop);
  mlir::LogicalResult passPieces(sched::ForEachPieceOp loop);
  mlir::LogicalResult passBuffer(sched::BufferOp op);
  mlir::LogicalResult passCollective(sched::CollectiveOpInterface op);
  mlir::LogicalResult passLaunch(sched::LaunchOp launch);
  mlir::LogicalResult touch(mlir::Operation *op, mlir::Value buffer,
                            bool inNeighbours = false);
  void evaluate(mlir::Operation *op);
  void note(Effect effect);
  void noteSum(std::optional<sched::GroupKind> group);

  const Schedule &schedule;
  const Bucket *bucket;
  int64_t shardSize = 1, coOwners = 1;
  std::vector<bool> &choices;
  size_t chosen = 0;
  int64_t passed = 0, depth = 0;
  std::array<bool, sched::getMaxEnumValForFlag() + 1> flags = {};
  llvm::DenseMap<mlir::Value, Known> values;
  llvm::DenseMap<mlir::Attribute, bool> conditions;
  /// The divergence of what decides whether the current op runs.
  Divergence control = Divergence::None;
  /// The innermost loop over batches or counters, and the queue's region.
  mlir::Operation *batches = nullptr, *async = nullptr;
  /// By the op that started them, or null for those that are kept.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Storage, 2>> inFlight;
  /// What no rank has touched on its own since a barrier, and what neighbours
  /// may be working in.
  llvm::DenseSet<Storage> fenced, shared;
  /// Where the terms of an exact sum came from.
  std::optional<sched::GroupKind> termsFrom;
};

} // namespace dtopt::audit

#endif // DTOPT_LIB_ANALYSIS_AUDIT_ROUTINES_H
