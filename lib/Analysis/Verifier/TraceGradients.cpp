// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Follows whether gradients are local or synced, and records the communication
// that the step's ops stand for.

#include "Tracer.h"

using namespace mlir;
using llvm::formatv;

namespace dtopt {

static StringRef nameOf(const Cohort &cohort) {
  return ParamOp(cohort.params.front()->op).getSymName();
}

static DenseI32ArrayAttr indicesOf(MLIRContext *context,
                                   ArrayRef<const Cohort *> cohorts) {
  return DenseI32ArrayAttr::get(
      context, llvm::map_to_vector(cohorts, [](const Cohort *cohort) {
        return static_cast<int32_t>(cohort->index);
      }));
}

/// Takes the leading cohorts that agree in `field`.
template <typename Field>
static ArrayRef<const Cohort *> takeRun(ArrayRef<const Cohort *> &cohorts,
                                        Field Cohort::*field) {
  ArrayRef<const Cohort *> run = cohorts.take_while([&](const Cohort *cohort) {
    return cohort->*field == cohorts.front()->*field;
  });
  cohorts = cohorts.drop_front(run.size());
  return run;
}

LogicalResult Tracer::checkHolds(Operation *op, const ParamInfo &param) {
  if (holds(*param.cohort))
    return success();
  ParamOp declaration = param.op;
  return stop(
      Finding(DiagId::NotAMember, op->getLoc(),
              formatv("{0} uses @{1}, but does not hold it",
                      moduleInfo.describe(trace.rank),
                      declaration.getSymName()))
          .note(declaration.getLoc(),
                "its holders are " + printToString(declaration.getRanks())));
}

LogicalResult Tracer::checkGradients(Operation *op, const Cohort &cohort,
                                     GradientState::Kind needed,
                                     StringRef user) {
  using Kind = GradientState::Kind;
  const GradientState &actual = state.gradients[cohort.index];
  if (actual.kind == needed)
    return success();
  bool needsSynced = needed == Kind::Synced;
  std::string problem =
      formatv("{0} needs {1} gradients, but on {2} that of @{3} {4} {5}", user,
              needsSynced ? "synced" : "local", moduleInfo.describe(trace.rank),
              nameOf(cohort), actual.kind == Kind::Either ? "may be" : "is",
              needsSynced ? "local" : "synced already");
  Finding finding(DiagId::GradientOrder, op->getLoc(), problem);
  if (actual.kind == Kind::Either) {
    // A condition that cannot be split may be one that guards this op too.
    if (actual.cause->kind != Term::Kind::Trips &&
        shareSource(actual.cause, guard))
      finding.id = DiagId::Unproven;
    finding.dependsOn(actual.cause);
  } else if (actual.setBy) {
    finding.note(actual.setBy->getLoc(), "it became so here");
  }
  return stop(finding.note(op->getLoc(), needsSynced
                                             ? "run dtopt.sync_grads first"
                                             : "run dtopt.zero_grads first, or "
                                               "move this before the sync"));
}

Tracer::Results Tracer::runRead(Operation *op, FlatSymbolRefAttr name) {
  const ParamInfo &param = *moduleInfo.findParam(name);
  if (failed(checkHolds(op, param)))
    return failure();
  // Replicas agree between two steps of their color. Steps are counted once for
  // all rounds of a loop, so a value in a loop is not the one before it.
  const ColorInfo *color = param.cohort->color;
  Counter steps = state.counters.lookup(color);
  steps.isUncertain |= loopDepth > 0;
  Builder builder(op);
  Attribute tag = builder.getArrayAttr({name, builder.getIndexAttr(loopDepth)});
  return Terms{sharedValue(op->getResult(0), tag,
                           color->sync->layout.leader(trace.rank), steps,
                           Divergence::PerInstance)};
}

bool Tracer::hasCuts(const Cohort &cohort) {
  auto [known, isNew] = context.hasCuts.try_emplace(&cohort);
  if (isNew)
    known->second = llvm::any_of(cohort.params, [](const ParamInfo *param) {
      return param->op->hasAttr(attr::kCut);
    });
  return known->second;
}

/// The order is that of the lowered code: slices are gathered before the
/// updated parameters are all-gathered.
void Tracer::runCollectives(Operation *op, GradientVerb verb,
                            ArrayRef<const Cohort *> cohorts) {
  const ColorInfo &color = *cohorts.front()->color;
  auto addCollectiveIn = [&](const GroupInfo *group,
                             ArrayRef<const Cohort *> about) {
    Message message{.op = op,
                    .kind = verb,
                    .group = group,
                    .cohorts = indicesOf(op->getContext(), about)};
    runToCompletion({.kind = Action::Kind::Start,
                     .op = op,
                     .guard = guard,
                     .messages = {message},
                     .takesAllQueues = !color.op});
  };
  for (auto rest = cohorts; verb == GradientVerb::Step && !rest.empty();) {
    auto run = takeRun(rest, &Cohort::sliceGroup);
    if (run.front()->sliceGroup)
      addCollectiveIn(run.front()->sliceGroup, run);
    if (llvm::any_of(run, std::mem_fn(&Cohort::maySpread)))
      addCollectiveIn(color.sync, run);
  }
  if (isa<UpdateBucketOp>(op)) {
    // The owners of a cut matrix are some of the instance; all stand for them.
    if (hasCuts(*cohorts.front()))
      addCollectiveIn(color.shard, cohorts);
    return;
  }
  addCollectiveIn(color.sync, cohorts);
  if (color.shard != color.sync)
    addCollectiveIn(color.shard, cohorts);
}

LogicalResult Tracer::runOnColor(GradientOpInterface op,
                                 ArrayRef<const Cohort *> cohorts) {
  using Kind = GradientState::Kind;
  GradientAction action = op.getAction();
  GradientVerb verb = action.verb;
  // The cohorts on which replicas have to do the same.
  SmallVector<const Cohort *> shared;
  for (const Cohort *cohort : cohorts) {
    GradientState &gradients = state.gradients[cohort->index];
    if (verb == GradientVerb::Scale) {
      if (gradients.kind != Kind::Local || cohort->color->isReduced)
        shared.push_back(cohort);
      continue;
    }
    bool needsLocal =
        verb == GradientVerb::Accumulate || verb == GradientVerb::Sync;
    if (verb != GradientVerb::Zero &&
        failed(checkGradients(op, *cohort,
                              needsLocal ? Kind::Local : Kind::Synced,
                              op->getName().stripDialect())))
      return failure();
    if (verb == GradientVerb::Sync || verb == GradientVerb::Zero)
      gradients = {needsLocal ? Kind::Synced : Kind::Local, nullptr, op};
    if (verb != GradientVerb::Accumulate || cohort->color->isReduced)
      shared.push_back(cohort);
  }
  if (shared.empty())
    return success();

  const ColorInfo *color = shared.front()->color;
  ++context.records;
  ValueRange compared =
      verb == GradientVerb::Accumulate ? op->getOperands() : action.scalars;
  trace.replicaSteps.push_back({op, verb, color,
                                indicesOf(op->getContext(), shared), guard,
                                lookup(compared)});
  if (verb == GradientVerb::Step || verb == GradientVerb::GatherParams)
    advance(color);
  if (FunctionOpInterface routine = context.reach.findCallee(op))
    return verb == GradientVerb::Norm ? success()
                                      : runRoutine(op, routine, shared.front());
  if (verb == GradientVerb::Sync || verb == GradientVerb::Step ||
      verb == GradientVerb::GatherParams)
    runCollectives(op, verb, shared);
  return success();
}

const RankSet *Tracer::findSoleHolders(Operation *op) const {
  auto acting = dyn_cast<GradientOpInterface>(op);
  if (!acting)
    return nullptr;
  // All ranks take part in a norm, and to name a parameter is to use it.
  GradientAction action = acting.getAction();
  if (action.verb == GradientVerb::Norm ||
      llvm::any_of(action.getTargetList(), [&](Attribute target) {
        return moduleInfo.findParam(cast<FlatSymbolRefAttr>(target));
      }))
    return nullptr;
  auto holders =
      llvm::map_to_vector(moduleInfo.select(action),
                          [](const Cohort *cohort) { return cohort->holders; });
  return !holders.empty() && llvm::all_equal(holders) ? holders.front()
                                                      : nullptr;
}

Tracer::Results Tracer::runGradientOp(GradientOpInterface op) {
  GradientAction action = op.getAction();
  // A norm of buckets has a long list, and no parameter in it.
  if (!isa<BucketNormOp>(op))
    for (Attribute target : action.getTargetList())
      if (const ParamInfo *param =
              moduleInfo.findParam(cast<FlatSymbolRefAttr>(target));
          param && failed(checkHolds(op, *param)))
        return failure();

  auto [selected, isNew] = context.selected.try_emplace(op);
  if (isNew)
    selected->second = moduleInfo.select(action);
  spendOnItems(selected->second.size());
  auto held = llvm::filter_to_vector(
      selected->second, [&](const Cohort *cohort) { return holds(*cohort); });
  for (ArrayRef<const Cohort *> rest = held; !rest.empty();)
    if (failed(runOnColor(op, takeRun(rest, &Cohort::color))))
      return failure();
  if (action.verb != GradientVerb::Norm)
    return Terms();

  FunctionOpInterface routine = context.reach.findCallee(op);
  if (!routine)
    runToCompletion(
        {.kind = Action::Kind::Start,
         .op = op,
         .guard = guard,
         .messages = {Message{op, action.verb, &moduleInfo.world()}},
         .takesAllQueues = true});
  else if (failed(runRoutine(op, routine, nullptr)))
    return failure();
  return Terms{sharedValue(op->getResult(0), UnitAttr::get(op->getContext()), 0,
                           advance(&moduleInfo.world()), Divergence::Same)};
}

} // namespace dtopt
