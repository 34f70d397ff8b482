#ifndef DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H
#define DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H

#include "Launcher.h"
#include "NewtonSchulz.h"
#include "Ownership.h"
#include "Patch.h"

namespace dtopt::runtime {

/// A matrix rule's update of layers that have one form and are worked on
/// together.
class MatrixUpdate {
public:
  /// `layers` have their place in the bucket and in its state. `member` is this
  /// rank's place among their owners.
  MatrixUpdate(Backend &backend, const Manifest &manifest, const Groups &groups,
               const dtopt_bucket_record &bucket, const MatrixPlan &plan,
               int64_t member, std::vector<dtopt_part> layers);

  int64_t scratchBytes() const { return scratchLayout.size; }
  int64_t largestBatch() const;
  void run(const Launcher &launcher, dtopt_kernel_arguments arguments,
           void *scratch) const;

private:
  /// Blocks of one shape, each a set of parts of the directions.
  struct Blocks {
    MatrixShape shape;
    int64_t count;
    PartTable parts;
    /// Unless this is empty, the parts are those of a copy of the directions in
    /// the matrices' order, which lies in the workspace.
    std::vector<Patch> staged = {};
  };

  void addBlocks(int64_t layerCount);
  void addBatch(MatrixShape shape, int64_t count, std::vector<Patch> patches);
  void copyPatches(const Blocks &blocks, void *to, Patch::Side Patch::*toSide,
                   void *from, Patch::Side Patch::*fromSide) const;
  void orthogonalize(const Launcher &launcher, const Blocks &blocks,
                     void *directions, void *workspace) const;
  /// Turns the owners' rows into columns, or back.
  void trade(Operand operand, const void *from, void *to) const;

  Backend &backend;
  MatrixPlan plan;
  dtopt_kernel_record kernels;
  dtopt_iteration_record iteration;
  dtopt_dtype computeType;
  NewtonSchulz newtonSchulz;
  /// Null unless slices are gathered.
  const Instance *slices = nullptr;
  /// Of what this rank owns of all the layers.
  int64_t elements;
  MatrixScratch scratchLayout;
  /// The layers, with their directions as made and among the gathered ones.
  PartTable layerParts, ownSlices;
  std::vector<Blocks> batches;
};

/// The updates of what this rank owns of `slots`. All ranks that work on a
/// matrix together come to it in one order.
std::vector<MatrixUpdate>
arrangeMatrices(Backend &backend, const Manifest &manifest,
                const Groups &groups, const dtopt_bucket_record &bucket,
                const std::vector<const Slot *> &slots);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H
