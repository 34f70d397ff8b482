// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Each parameter has one slot, which is aligned, in bounds and its own.

#include "Checks.h"
#include "dtopt/Support/Alignment.h"

using namespace mlir;

namespace dtopt::audit {

static LogicalResult checkPlaces(const Bucket &bucket) {
  BucketOp op = bucket.op;
  int64_t size = op.getSizeAttr().getInt(), end = 0;
  const ParamInfo *previous = nullptr;
  for (auto [param, offset] : llvm::zip(bucket.params, op.getOffsets())) {
    auto slotFault = [&] {
      return fault(op, DiagId::AuditSlot)
             << "the slot of " << nameOf(*param) << " at " << offset << " in "
             << bucket.name();
    };
    if (offset < 0 || offset > size || param->elements > size - offset)
      return slotFault() << " needs " << param->elements
                         << " elements, and leaves the bucket's " << size;
    if (offset % kSlotAlignment != 0)
      return slotFault() << " is not aligned to " << kSlotAlignment
                         << " elements";
    if (offset < end)
      return slotFault() << " starts before that of " << nameOf(*previous)
                         << " ends, at " << end;
    end = offset + param->elements;
    previous = param;
  }
  return success();
}

/// Offsets count elements, so they mean nothing unless these have one type.
static LogicalResult checkTypes(const Bucket &bucket) {
  const ParamInfo &first = *bucket.params.front();
  for (const ParamInfo *param : llvm::drop_begin(bucket.params))
    if (ParamOp(param->op).getStorage() != ParamOp(first.op).getStorage())
      return fault(bucket.op, DiagId::AuditSlot)
             << nameOf(*param) << " and " << nameOf(first) << " share "
             << bucket.name()
             << ", but differ in type, gradient type, master copy, state type "
                "or rescaling";
  return success();
}

FailureOr<Layout> checkSlots(const ModuleInfo &moduleInfo) {
  constexpr unsigned kNowhere = -1;
  Layout layout;
  layout.bucketsByParam.assign(moduleInfo.params.size(), kNowhere);
  for (BucketOp op : ModuleOp(moduleInfo.module).getOps<BucketOp>()) {
    unsigned index = layout.buckets.size();
    Bucket &bucket = layout.buckets.emplace_back(Bucket{index, op});
    layout.bucketsByName[FlatSymbolRefAttr::get(op.getSymNameAttr())] = index;
    for (auto name : op.getParams().getAsRange<FlatSymbolRefAttr>()) {
      const ParamInfo *param = moduleInfo.findParam(name);
      unsigned &home = layout.bucketsByParam[param->index];
      if (home != kNowhere)
        return fault(op, DiagId::AuditSlot)
               << printToString(name) << " has a slot in "
               << layout.buckets[home].name() << ", and another in "
               << bucket.name();
      home = index;
      bucket.params.push_back(param);
    }
    if (failed(checkTypes(bucket)) || failed(checkPlaces(bucket)))
      return failure();
  }
  for (const ParamInfo &param : moduleInfo.params)
    if (layout.bucketsByParam[param.index] == kNowhere)
      return fault(param.op, DiagId::AuditSlot)
             << nameOf(param) << " has no slot in any bucket";
  return layout;
}

} // namespace dtopt::audit
