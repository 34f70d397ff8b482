// The bodies of the kernels that a dtopt_kernel_record names.

#ifndef DTOPT_LIB_CONVERSION_KERNELS_STEPKERNELS_H
#define DTOPT_LIB_CONVERSION_KERNELS_STEPKERNELS_H

#include "Kernel.h"

namespace dtopt {

/// The halves of a rule that a kernel holds. See UpdateRuleOpInterface. A fused
/// kernel has both, and its neighbours' sum and parameters too.
enum class Phase : uint8_t { Direction, Apply, Both, Fused };

/// Gives the number of the rule's scalars.
int64_t buildCountStep(Kernel &kernel, const Bucket &bucket);
void buildUpdate(Kernel &kernel, const Bucket &bucket, int64_t scalarCount,
                 Phase phase);
void buildNoteFactor(Kernel &kernel);
void buildTakeGradients(Kernel &kernel, const Bucket &bucket);
void buildGradientSquares(Kernel &kernel, const Bucket &bucket);
void buildMeasure(Kernel &kernel, const Bucket &bucket);
void buildScale(Kernel &kernel, const Bucket &bucket);
void buildLoadMaster(Kernel &kernel, const Bucket &bucket);
void buildPack(Kernel &kernel, const Bucket &bucket);
void buildUnpack(Kernel &kernel, const Bucket &bucket);

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_KERNELS_STEPKERNELS_H
