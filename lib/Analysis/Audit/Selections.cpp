// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Works out from the declarations which buckets each written op names. It must
// name all of a bucket or none of it.

#include "Checks.h"

using namespace mlir;

namespace dtopt::audit {
namespace {

class Selector {
public:
  Selector(const ModuleInfo &moduleInfo, const Layout &layout)
      : moduleInfo(moduleInfo), layout(layout) {
    for (const Bucket &bucket : layout.buckets) {
      ParamOp param = bucket.params.front()->op;
      if (!param.getOptimizer())
        continue;
      trained.push_back(&bucket);
      sharing[param.getOptimizer()].push_back(&bucket);
      if (param.getColor())
        sharing[param.getColor()].push_back(&bucket);
    }
  }

  LogicalResult select(Expansion &expansion) {
    ArrayAttr targets = expansion.record.getTargetsAttr();
    if (!targets) {
      expansion.named = trained;
      return success();
    }
    llvm::SetVector<const Bucket *> whole;
    llvm::SetVector<const ParamInfo *> listed;
    for (auto name : targets.getAsRange<FlatSymbolRefAttr>())
      if (const ParamInfo *param = moduleInfo.findParam(name))
        listed.insert(param);
      else
        whole.insert_range(sharing[name]);

    for (const ParamInfo *param : listed) {
      const Bucket &bucket =
          layout.buckets[layout.bucketsByParam[param->index]];
      if (!whole.insert(&bucket))
        continue;
      for (const ParamInfo *other : bucket.params)
        if (!listed.contains(other))
          return fault(expansion.record, diagIdFor(expansion.verb))
                 << "this " << expansion.record.getWritten() << " names "
                 << nameOf(*param) << " and not " << nameOf(*other)
                 << ", but they share " << bucket.name();
    }
    expansion.named.assign(whole.begin(), whole.end());
    return success();
  }

private:
  const ModuleInfo &moduleInfo;
  const Layout &layout;
  SmallVector<const Bucket *> trained;
  /// The trained buckets of each color and of each optimizer.
  DenseMap<Attribute, SmallVector<const Bucket *>> sharing;
};

} // namespace

LogicalResult checkSelections(const ModuleInfo &moduleInfo,
                              const Layout &layout,
                              MutableArrayRef<Expansion> expansions) {
  Selector selector(moduleInfo, layout);
  return success(llvm::all_of(expansions, [&](Expansion &expansion) {
    return succeeded(selector.select(expansion));
  }));
}

} // namespace dtopt::audit
