// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Picks representative ranks, so that checks do not grow with the mesh.

#ifndef DTOPT_DIALECT_RANKSAMPLER_H
#define DTOPT_DIALECT_RANKSAMPLER_H

#include "dtopt/Support/Topology.h"
#include "llvm/ADT/DenseMap.h"

namespace dtopt {

/// Finds a few ranks that represent all. Coordinates on an axis are of one kind
/// until something that is added tells them apart.
class RankSampler {
public:
  explicit RankSampler(const Mesh &mesh) : mesh(mesh), axes(mesh.axisCount()) {}

  void add(const RankSet &set);
  /// Tells members from others, and each listed rank from all.
  void add(const Group &group);
  /// Tells these positions of an added group apart from all others.
  void singleOut(const Group &group, int64_t first, int64_t count);

  /// In ascending order. They have the two lowest coordinates of each kind, so
  /// that ranks can still disagree, and only one on an axis that nothing
  /// concerns.
  std::vector<Rank> sample() const;

private:
  struct Axis {
    bool matters = false, isWhole = false;
    /// Coordinates that are not here are of kind 0.
    llvm::DenseMap<int64_t, int64_t> kinds;
  };

  void singleOut(size_t axis, Rank rank);
  std::vector<int64_t> sampleAxis(size_t axis) const;

  const Mesh &mesh;
  std::vector<Axis> axes;
  int64_t lastKind = 0;
};

} // namespace dtopt

#endif // DTOPT_DIALECT_RANKSAMPLER_H
