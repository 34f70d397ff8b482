// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// How ranks divide a parameter's layers and their Newton-Schulz iterations, and
// what that costs.

#ifndef DTOPT_SUPPORT_MATRIXPLAN_H
#define DTOPT_SUPPORT_MATRIXPLAN_H

#include "dtopt/Support/MatrixLayout.h"

namespace dtopt {

/// The most layers that are worked on together.
constexpr int64_t kMaxBatch = 256;
/// Layers that are sent between ranks are batched up to at least this many
/// elements for each rank, so that small ones share their collectives.
constexpr int64_t kExchangeElements = int64_t{1} << 23;
/// The most Newton-Schulz steps that are taken from one Gram matrix. Rounding
/// gives it negative eigenvalues, which each step multiplies.
constexpr int64_t kMaxGramRun = 3;

/// What one rank iterates of a block: all of it, or a part of its long side.
struct Operand {
  MatrixShape shape;
  /// Whether the Gram matrix is XXᵀ, and not XᵀX.
  bool isWide;

  int64_t elements() const { return shape[0] * shape[1]; }
  int64_t side() const { return shape[isWide ? 0 : 1]; }
};

/// Elements of a layer.
struct LayerRange {
  int64_t offset, count;
};

/// How the holders of slices iterate the matrices that those make up.
enum class Route : uint8_t {
  /// There is one slice, or no iteration.
  None,
  /// An all-to-all takes each layer to one of them, and another brings it back.
  ToOwner,
  /// Each keeps its part of the long side, and they sum the Gram matrix.
  SharedGram,
  /// Each iterates the blocks that lie in its slice.
  InPlace
};

/// A *team* is the ranks that have parts of one layer: the owners of a cut one,
/// or the holders of its slices. A *round* is as many layers as give each rank
/// one to iterate.
struct MatrixPlan {
  MatrixLayout layout;
  /// How many steps each Gram matrix serves. All are 1 in the plain form.
  std::vector<int64_t> runs;
  /// How many consecutive positions own a layer, each some of its rows.
  int64_t cut = 1;
  Route route = Route::None;
  /// How many co-owners divide the iterations, and gather their results.
  int64_t spread = 1;

  /// Whether the layout allows `cut`, `route` and `spread`.
  bool isPossible() const;
  bool isGram() const;
  int64_t teamSize() const { return cut * layout.sliceCount; }
  bool sharesGram() const { return cut > 1 || route == Route::SharedGram; }
  /// Whether a member's tiles are packed back to back in its scratch memory.
  bool isPacked() const { return layout.sliceCount > 1 && !sharesGram(); }
  /// Whether an all-to-all gives the owners columns in place of their rows, as
  /// the columns are the long side.
  bool reshardsToColumns() const {
    return cut > 1 && !runs.empty() && layout.local[0] < layout.local[1];
  }
  int64_t layersInRound() const {
    return spread * (route == Route::ToOwner ? layout.sliceCount : 1);
  }
  LayerRange ownedBy(int64_t member) const;
  /// Operands that a team shares are padded with zeros to one shape.
  Operand operandOf(MatrixShape block) const;

  /// Floating-point operations of one rank on one layer, in a full round.
  /// `made` gives the fraction of its result that a symmetric GEMM of a given
  /// side computes.
  double work(const std::function<double(int64_t)> &made) const;
  /// How many of `layers` such layers are worked on together, in whole rounds.
  int64_t layersAtOnce(int64_t layers, int64_t batchElements) const;

  auto operator<=>(const MatrixPlan &) const = default;
};

} // namespace dtopt

#endif // DTOPT_SUPPORT_MATRIXPLAN_H
