#ifndef DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H
#define DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H

#include "Groups.h"
#include "Launcher.h"
#include "NewtonSchulz.h"

namespace dtopt::runtime {

MatrixLayout layoutOf(const Manifest &manifest,
                      const dtopt_param_record &param);

/// A matrix rule's update of layers that have one form and are worked on
/// together.
class MatrixUpdate {
public:
  /// `layers` have their place in the bucket and in its state.
  MatrixUpdate(const Backend &backend, const Manifest &manifest,
               const Groups &groups, const dtopt_bucket_record &bucket,
               const MatrixLayout &layout, std::vector<dtopt_part> layers);

  int64_t scratchBytes() const { return scratchLayout.size; }
  int64_t largestBatch() const;
  void run(const Launcher &launcher, dtopt_kernel_arguments arguments,
           void *scratch) const;

private:
  /// Blocks of one shape, each a set of parts of the gathered directions.
  struct Blocks {
    MatrixShape shape;
    int64_t count;
    PartTable parts;
  };

  void addBlocks(const MatrixLayout &layout, int64_t layerCount);

  const Backend &backend;
  dtopt_kernel_record kernels;
  dtopt_iteration_record iteration;
  dtopt_dtype computeType;
  NewtonSchulz newtonSchulz;
  /// Null if the matrices are not sliced.
  const Instance *slices = nullptr;
  /// Of this rank's slices of all the layers.
  int64_t elements;
  MatrixScratch scratchLayout;
  /// The layers, with their directions as made and among the gathered ones.
  PartTable layerParts, ownSlices;
  std::vector<Blocks> batches;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_MATRIXUPDATE_H
