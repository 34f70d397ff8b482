// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Buckets with one `cohort` share a step count and a factor at run time, so no
// op may tell them apart. Those that share an all-to-all have one cohort.

#include "Checks.h"

using namespace mlir;

namespace dtopt::audit {

static Attribute cohortOf(const Bucket *bucket) {
  return BucketOp(bucket->op).getCohortAttr();
}

static LogicalResult checkAllToAlls(const Layout &layout) {
  DenseMap<Attribute, const Bucket *> firsts;
  for (const Bucket &bucket : layout.buckets) {
    if (!bucket.allToAll())
      continue;
    const Bucket *first =
        firsts.try_emplace(bucket.allToAll(), &bucket).first->second;
    if (first != &bucket && bucket.declared().isStaged())
      return fault(bucket.op, DiagId::AuditCohort)
             << bucket.name() << " shares an all-to-all with " << first->name()
             << ", but is sent in pieces of its own";
    if (!cohortOf(first) || cohortOf(first) != cohortOf(&bucket) ||
        first->declared().color != bucket.declared().color ||
        first->declared().holders != bucket.declared().holders)
      return fault(bucket.op, DiagId::AuditCohort)
             << bucket.name() << " shares an all-to-all with " << first->name()
             << ", but they are not of one cohort";
  }
  return success();
}

LogicalResult checkCohorts(const Layout &layout,
                           ArrayRef<Expansion> expansions) {
  DenseMap<Attribute, SmallVector<const Bucket *>> members;
  for (const Bucket &bucket : layout.buckets)
    if (Attribute cohort = cohortOf(&bucket))
      members[cohort].push_back(&bucket);

  for (const Expansion &expansion : expansions) {
    DenseSet<const Bucket *> named(llvm::from_range, expansion.named);
    DenseSet<Attribute> checked;
    for (const Bucket *bucket : expansion.named) {
      Attribute cohort = cohortOf(bucket);
      if (!cohort || !checked.insert(cohort).second)
        continue;
      for (const Bucket *other : members[cohort])
        if (!named.contains(other))
          return fault(expansion.record, DiagId::AuditCohort)
                 << "this " << ExpansionOp(expansion.record).getWritten()
                 << " acts on " << bucket->name() << " and not on "
                 << other->name()
                 << ", but they share a step count and a factor";
    }
  }
  return checkAllToAlls(layout);
}

} // namespace dtopt::audit
