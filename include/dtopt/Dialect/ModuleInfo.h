// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A module's declarations, resolved and checked against each other.

#ifndef DTOPT_DIALECT_MODULEINFO_H
#define DTOPT_DIALECT_MODULEINFO_H

#include "dtopt/Dialect/RuleInfo.h"
#include "dtopt/Support/MatrixLayout.h"
#include "dtopt/Support/Topology.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/MapVector.h"

#include <deque>
#include <memory>
#include <set>

namespace dtopt {

struct GroupInfo {
  unsigned index;
  /// Null for the groups that need no declaration: the whole mesh, and the
  /// holders of parameters without a color.
  GroupOp op;
  Group layout;

  std::string name() const;
};

/// One position in each instance of a group, or without a number every one.
struct Position {
  const GroupInfo *group;
  std::optional<int64_t> number;
};

struct ColorInfo {
  /// Declared colors come first, in order. Steps communicate in this order.
  unsigned index;
  /// Null for an implicit color, which the uncolored parameters with the same
  /// holders share.
  ColorOp op;
  const GroupInfo *sync, *shard;
  int64_t syncSize, shardSize;
  double divisor;
  /// Whether replicas get equal gradients from the host, so that none is
  /// summed.
  bool isReduced = false;
  /// Whether its parameters and gradients stay in the host's memory.
  bool isHosted = false;
  /// Whether at least its gradients do.
  bool hasHostGradients = false;

  /// The most gradients that are added at once: in `shard`, or by co-owners.
  int64_t termsOfSum() const {
    return isReduced ? 1 : std::max(shardSize, syncSize / shardSize);
  }
};

struct Cohort;

struct ParamInfo {
  unsigned index;
  ParamOp op;
  const Cohort *cohort = nullptr;
  /// Without `sharded_over` it has no cuts.
  Sharding sharding;
  /// The most that a rank holds.
  int64_t elements = 0;
  /// For a matrix rule: the most layers that a rank has, and the form of each.
  int64_t layers = 0;
  MatrixLayout matrix;
};

/// Parameters that no op in the module tells apart, except `read` and
/// `accumulate`. Their gradients are always local or synced together.
struct Cohort {
  unsigned index;
  const ColorInfo *color;
  const RankSet *holders;
  /// Null if they are frozen.
  const RuleInfo *rule;
  /// That of `sharded_over`, or for a matrix rule of `slice_of`.
  const GroupInfo *sliceGroup;
  bool isSharded;
  std::vector<const ParamInfo *> params;

  /// Whether its parameters go to their owners as layers, and not as flat
  /// shards.
  bool hasLayers() const { return rule && rule->seesMatrices; }
  /// Whether its parameters are in the host's storage and have several owners,
  /// so that they are all-gathered in pieces, through a staging buffer.
  bool isStaged() const {
    return rule && color->isHosted && color->shardSize > 1;
  }
  /// Whether co-owners may divide the iterations of its layers.
  bool maySpread() const {
    return rule && rule->orthogonalization &&
           (isSharded || (color->isHosted && !isStaged())) &&
           color->syncSize > color->shardSize;
  }
  /// Cohorts communicate in this order: by color, and then by slice group.
  std::pair<unsigned, unsigned> commOrder() const {
    return {color->index, sliceGroup ? sliceGroup->index : 0};
  }
};

struct Entry {
  mlir::FunctionOpInterface function;
  const RankSet *ranks;
  bool takesSyncedGrads, leavesSyncedGrads;
};

class ModuleInfo {
public:
  /// Reports the first fault and returns null if the declarations disagree.
  static std::unique_ptr<ModuleInfo> build(MeshOp meshOp);

  mlir::ModuleOp module;
  MeshOp meshOp;
  Mesh mesh;
  /// The first group is the whole mesh.
  std::deque<GroupInfo> groups;
  std::deque<ColorInfo> colors;
  std::deque<RuleInfo> rules;
  std::deque<ParamInfo> params;
  std::deque<Cohort> cohorts;
  llvm::MapVector<llvm::StringRef, std::vector<Entry>> programs;

  const GroupInfo &world() const { return groups.front(); }
  const GroupInfo *findGroup(mlir::FlatSymbolRefAttr name) const;
  const ParamInfo *findParam(mlir::FlatSymbolRefAttr name) const;

  /// The trained cohorts that GradientAction::targets names, in commOrder().
  llvm::SmallVector<const Cohort *> select(const GradientAction &action) const;

  /// Representative ranks. Coordinates on an axis are interchangeable unless a
  /// declaration or one of `positions` tells them apart. Two of each kind are
  /// kept, so that ranks can still disagree.
  std::vector<Rank> sampleRanks(llvm::ArrayRef<Position> positions = {}) const;

  /// "rank 5 (pp = 1, dp = 1)".
  std::string describe(Rank rank) const;

private:
  friend class ModuleInfoBuilder;

  /// For the optimizers that are not a dtopt.rule yet, keyed by formOf().
  llvm::DenseMap<std::pair<mlir::OperationName, mlir::Attribute>,
                 mlir::OwningOpRef<RuleOp>>
      builtRules;
  /// Each distinct set once, so that equal sets have one address.
  std::set<RankSet> rankSets;
  llvm::DenseMap<mlir::StringAttr, const GroupInfo *> groupsByName;
  llvm::DenseMap<mlir::StringAttr, const ParamInfo *> paramsByName;
  llvm::DenseMap<mlir::StringAttr, llvm::SmallVector<const Cohort *, 1>>
      cohortsByName;
};

/// Resolves `module`, or gives null if it has no dtopt ops. Fails, with a
/// diagnostic, if it has some and no mesh.
mlir::FailureOr<std::unique_ptr<ModuleInfo>>
buildModuleInfo(mlir::ModuleOp module);

} // namespace dtopt

#endif // DTOPT_DIALECT_MODULEINFO_H
