// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Nothing touches a buffer that may be in flight, on any path.
//
// Sweeps over the module grow, for each block, the set of buffers that may be
// in flight, until none grows. Conditions are ignored, and a function starts
// with what any of its callers may have in flight.

#include "Checks.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "llvm/ADT/BitVector.h"

using namespace mlir;

namespace dtopt::audit {
namespace {

enum class Buffer : uint8_t { Gradients, Parameters };
/// A bit for each buffer of each bucket.
using InFlight = llvm::BitVector;

class InFlightChecker {
public:
  InFlightChecker(const ModuleInfo &moduleInfo, const Layout &layout)
      : moduleInfo(moduleInfo), layout(layout),
        everything(2 * layout.buckets.size()) {
    for (const Bucket &bucket : layout.buckets)
      if (bucket.declared().rule)
        everything.set(bitOf(bucket, Buffer::Gradients))
            .set(bitOf(bucket, Buffer::Parameters));
    findRelevant();
  }

  LogicalResult run() {
    do {
      hasGrown = false;
      for (Operation &op : ModuleOp(moduleInfo.module).getOps())
        for (Region &region : op.getRegions())
          if (relevant.contains(&op) && failed(sweep(region)))
            return failure();
    } while (hasGrown);
    return success();
  }

private:
  static unsigned bitOf(const Bucket &bucket, Buffer buffer) {
    return 2 * bucket.index + static_cast<unsigned>(buffer);
  }

  void findRelevant();
  void merge(InFlight &into, const InFlight &more);
  void enter(Region &region, const InFlight &state);
  LogicalResult sweep(Region &region);
  LogicalResult passRegions(Operation *op, InFlight &state);
  LogicalResult touch(Operation *op, const Bucket &bucket, Buffer buffer,
                      const InFlight &state);
  LogicalResult passWork(Operation *op, InFlight &state);
  LogicalResult pass(Operation *op, InFlight &state);

  const ModuleInfo &moduleInfo;
  const Layout &layout;
  InFlight everything;
  /// Ops that touch, send or wait for a buffer, or that hold or call such ops.
  DenseSet<Operation *> relevant;
  DenseMap<Operation *, FunctionOpInterface> callees;
  /// Ops that may run a relevant function without calling it by name.
  DenseSet<Operation *> opaque;
  DenseMap<Block *, InFlight> atStart;
  DenseMap<Region *, InFlight> atEnd;
  bool hasGrown = false;
};

} // namespace

void InFlightChecker::findRelevant() {
  SymbolTableCollection symbols;
  DenseMap<Operation *, SmallVector<Operation *>> users;
  SmallVector<Operation *> open, indirectCalls;
  moduleInfo.module->walk([&](Operation *op) {
    if (isa<ReadOp, WaitBucketOp>(op) || bucketWorkedOn(op))
      open.push_back(op);
    if (isDtoptOp(op) || op == moduleInfo.module)
      return;
    if (auto call = dyn_cast<CallOpInterface>(op)) {
      if (auto name = dyn_cast<SymbolRefAttr>(call.getCallableForCallee()))
        callees[op] = lookUp<FunctionOpInterface>(symbols, op, name);
      else
        indirectCalls.push_back(op);
    }
    op->getAttrDictionary().walk([&](SymbolRefAttr name) {
      if (auto function = lookUp<FunctionOpInterface>(symbols, op, name))
        users[function].push_back(op);
    });
  });

  while (!open.empty()) {
    Operation *op = open.pop_back_val();
    if (op == moduleInfo.module || !relevant.insert(op).second)
      continue;
    open.push_back(op->getParentOp());
    for (Operation *user : users.lookup(op)) {
      open.push_back(user);
      if (callees.lookup(user) == op)
        continue;
      // The function's address is taken, so it may run at any time.
      enter(cast<FunctionOpInterface>(op).getFunctionBody(), everything);
      opaque.insert(user);
      opaque.insert_range(indirectCalls);
      open.append(std::exchange(indirectCalls, {}));
    }
  }
}

void InFlightChecker::merge(InFlight &into, const InFlight &more) {
  hasGrown |= more.test(into);
  into |= more;
}

void InFlightChecker::enter(Region &region, const InFlight &state) {
  if (!region.empty())
    merge(atStart[&region.front()], state);
}

LogicalResult InFlightChecker::sweep(Region &region) {
  for (Block &block : region) {
    InFlight state = atStart.lookup(&block);
    state.resize(everything.size());
    for (Operation &op : block)
      if (relevant.contains(&op) && failed(pass(&op, state)))
        return failure();
    for (Block *successor : block.getSuccessors())
      merge(atStart[successor], state);
    if (block.getNumSuccessors() == 0)
      merge(atEnd[&region], state);
  }
  return success();
}

/// A branch runs one of its regions. Those of any other op may run any number
/// of times, in any order.
LogicalResult InFlightChecker::passRegions(Operation *op, InFlight &state) {
  bool runsOne = isa<scf::IfOp, scf::IndexSwitchOp, scf::ExecuteRegionOp>(op);
  if (!runsOne)
    for (Region &region : op->getRegions())
      state |= atEnd[&region];
  InFlight before = state;
  if (runsOne)
    state.reset();
  for (Region &region : op->getRegions()) {
    enter(region, before);
    if (failed(sweep(region)))
      return failure();
    state |= region.empty() ? before : atEnd[&region];
  }
  return success();
}

LogicalResult InFlightChecker::touch(Operation *op, const Bucket &bucket,
                                     Buffer buffer, const InFlight &state) {
  if (!state.test(bitOf(bucket, buffer)))
    return success();
  bool isGradient = buffer == Buffer::Gradients;
  if (isGradient && isa<UpdateBucketOp>(op) && bucket.declared().hasLayers())
    return fault(op, DiagId::AuditMatrix)
           << "the matrices of " << bucket.name()
           << " may be orthogonalized before their sums have arrived";
  return fault(op, DiagId::AuditInFlight)
         << "this " << op->getName().stripDialect() << " touches the "
         << (isGradient ? "gradients" : "parameters") << " of " << bucket.name()
         << " while they may be in flight";
}

/// Ops on local gradients are not checked. Gradients are synced from before
/// they are sent until they are zeroed, and the verifier keeps those ops off
/// them.
LogicalResult InFlightChecker::passWork(Operation *op, InFlight &state) {
  const Bucket &bucket = layout.find(bucketWorkedOn(op));
  if ((isa<AddSquaresOp, UpdateBucketOp, ZeroBucketOp>(op) &&
       failed(touch(op, bucket, Buffer::Gradients, state))) ||
      (isa<UpdateBucketOp, PublishBucketOp>(op) &&
       failed(touch(op, bucket, Buffer::Parameters, state))))
    return failure();
  if (isa<ReduceBucketOp>(op))
    state.set(bitOf(bucket, Buffer::Gradients));
  else if (isa<PublishBucketOp>(op))
    state.set(bitOf(bucket, Buffer::Parameters));
  return success();
}

LogicalResult InFlightChecker::pass(Operation *op, InFlight &state) {
  if (bucketWorkedOn(op))
    return passWork(op, state);
  if (auto read = dyn_cast<ReadOp>(op)) {
    unsigned param = moduleInfo.findParam(read.getParamAttr())->index;
    return touch(op, layout.buckets[layout.bucketsByParam[param]],
                 Buffer::Parameters, state);
  }
  if (auto wait = dyn_cast<WaitBucketOp>(op)) {
    const Bucket &bucket = layout.find(wait.getBucketAttr());
    if (wait.getGradients())
      state.reset(bitOf(bucket, Buffer::Gradients));
    if (wait.getParameters())
      state.reset(bitOf(bucket, Buffer::Parameters));
    return success();
  }
  if (opaque.contains(op)) {
    state = everything;
  } else if (FunctionOpInterface callee = callees.lookup(op);
             relevant.contains(callee)) {
    enter(callee.getFunctionBody(), state);
    state = atEnd[&callee.getFunctionBody()];
    state.resize(everything.size());
  }
  return passRegions(op, state);
}

LogicalResult checkInFlight(const ModuleInfo &moduleInfo,
                            const Layout &layout) {
  return InFlightChecker(moduleInfo, layout).run();
}

} // namespace dtopt::audit
