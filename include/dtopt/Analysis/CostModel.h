// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What work and traffic cost on each target. The planner decides by this, and
// the plan report predicts by it. docs/planner.md describes it.

#ifndef DTOPT_ANALYSIS_COSTMODEL_H
#define DTOPT_ANALYSIS_COSTMODEL_H

#include "dtopt/Analysis/Scratch.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/ModuleInfo.h"
#include "dtopt/Support/MatrixPlan.h"

#include <map>

namespace dtopt {

struct Link {
  /// What one rank can send.
  double bytesPerSecond;
  /// Of one hop.
  double latency;
};

struct Machine {
  llvm::StringLiteral name;
  double flopsPerSecond, memoryBytesPerSecond;
  Link node, network;
  /// Whether members pass an owner's updated parameters on to each other. If
  /// not, the owner sends them to each member.
  bool gathersInRing;
  /// The SMs of a GPU, which computes a symmetric GEMM in strips. Others have
  /// 0.
  int64_t processors;
};

/// Of one rank in one step.
struct Cost {
  double work = 0, bytesSent = 0, seconds = 0;

  Cost &operator+=(const Cost &other);
  Cost operator*(double times) const {
    return {work * times, bytesSent * times, seconds * times};
  }
};

/// What an owner keeps: the states of the parameter's shape and the master
/// copy. The first has the padding of their buffers.
int64_t countKeptBytes(const ParamInfo &param, int64_t owned);
int64_t keptBytesPerElement(const ParamInfo &param);

class CostModel {
public:
  CostModel(const ModuleInfo &moduleInfo, const Target &target);

  /// One owner's GEMMs on one layer, with what it exchanges for those and for
  /// the rule's aggregates. A round costs this for each place in it.
  Cost ofIteration(const ParamInfo &param, const MatrixPlan &matrix) const;
  /// All else that a holder does for a bucket of parameters like `param`: the
  /// reduce-scatter, the update's passes over memory, the all-gather and
  /// zeroing.
  Cost ofBucket(const ParamInfo &param, double elements, double owned) const;

  /// The seconds of the update's passes over this many elements.
  double ofPasses(const ParamInfo &param, double owned) const;
  /// For one layer.
  int64_t scratchBytes(const ParamInfo &param, const MatrixPlan &matrix) const;

  /// How many of a group's first positions, up to `count`, share a node. If
  /// the mesh lists its nodes, it is the fewest in any run of `count`.
  int64_t countNeighbours(const Cohort &cohort, const GroupInfo &group,
                          int64_t count) const;

  const ModuleInfo &moduleInfo;
  const Target &target;
  const Machine &machine;

private:
  /// Includes what the strips of a symmetric GEMM compute above its diagonal.
  double countWorkDone(const MatrixPlan &matrix) const;
  /// Between a bucket's equal shards and an owner.
  Cost ofAllToAll(const Cohort &cohort, double bytes) const;
  Cost ofOtherOps(const ParamInfo &param, const MatrixPlan &matrix) const;
  /// Collectives among the first `members` positions of a group.
  Cost ofTraffic(const Cohort &cohort, const GroupInfo &group, int64_t members,
                 double bytes, double collectives) const;

  mutable std::map<std::tuple<const RankSet *, const GroupInfo *, int64_t>,
                   int64_t>
      neighbours;
  mutable StagedRules staged;
};

} // namespace dtopt

#endif // DTOPT_ANALYSIS_COSTMODEL_H
