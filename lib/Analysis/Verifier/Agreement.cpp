// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Compares two ranks' ops field by field, and words each difference as a
// finding.

#include "Agreement.h"

#include "Import/ForeignOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using llvm::formatv;

namespace dtopt {

/// The finding for `subject`, which depends on `mine` here and on `theirs` on
/// another rank.
static Finding blameDifference(Location loc, const std::string &subject,
                               const Terms &mine, const Terms &theirs) {
  Terms both = mine;
  llvm::append_range(both, theirs);
  if (std::optional<Finding> finding = blameDivergence(loc, subject, both))
    return *finding;
  bool unrelated = shareSource(mine, mine) && shareSource(theirs, theirs) &&
                   !shareSource(mine, theirs);
  if (!unrelated)
    return Finding(DiagId::Unproven, loc,
                   subject + " is not written alike on the ranks that take "
                             "part, and the verifier cannot relate the two")
        .dependsOn(both);
  Finding finding(DiagId::DivergentControl, loc,
                  subject + " depends on different values on the ranks that "
                            "take part; give both one dtopt.uniform name");
  finding.isRootCause = true;
  return finding.dependsOn(both);
}

static Finding blameGuards(Location loc, const std::string &what,
                           const Term *mine, const Term *theirs) {
  auto onlyIn = [](const Term *a, const Term *b) {
    return llvm::filter_to_vector<4>(a->operands, [&](const Term *literal) {
      return !llvm::is_contained(b->operands, literal);
    });
  };
  return blameDifference(loc, "whether, or how often, this " + what + " runs",
                         onlyIn(mine, theirs), onlyIn(theirs, mine));
}

/// "@muon on @w, ...": the optimizer, and a parameter that `other` leaves out.
static std::string describeCohorts(const ModuleInfo &moduleInfo,
                                   DenseI32ArrayAttr indices,
                                   DenseI32ArrayAttr other) {
  const auto *own = llvm::find_if(indices.asArrayRef(), [&](int32_t index) {
    return !other || !llvm::is_contained(other.asArrayRef(), index);
  });
  bool isSubset = own == indices.asArrayRef().end();
  ParamOp param =
      moduleInfo.cohorts[isSubset ? indices[0] : *own].params.front()->op;
  return formatv("{0} @{1} (optimizer {2})",
                 isSubset ? "fewer parameters, with" : "parameters such as",
                 param.getSymName(), printToString(param.getOptimizer()));
}

/// "all_reduce sum", "broadcast with root 2".
static std::string describeKind(const ModuleInfo &moduleInfo,
                                const Message &message, const Message &other) {
  std::string text = message.getName().str();
  if (message.reduction)
    text += " " + stringifyReduction(*message.reduction).str();
  if (message.variant && !message.variant.empty())
    text += " " + message.variant.str();
  if (std::optional<int64_t> root =
          message.peer ? message.peer->asInteger() : std::nullopt)
    text += " with root " + std::to_string(*root);
  if (message.cohorts && message.kind == other.kind)
    text +=
        " on " + describeCohorts(moduleInfo, message.cohorts, other.cohorts);
  return text;
}

static std::optional<Finding> compareCollectives(const ModuleInfo &moduleInfo,
                                                 const Party &a,
                                                 const Party &b) {
  const Message &mine = a.message, &theirs = b.message;
  Location loc = mine.op->getLoc();
  bool sameKind =
      mine.kind == theirs.kind && mine.reduction == theirs.reduction &&
      mine.cohorts == theirs.cohorts && mine.variant == theirs.variant &&
      (!mine.variant || mine.getName() == theirs.getName());
  if (sameKind && mine.peer == theirs.peer)
    return std::nullopt;
  std::string partner =
      formatv("{0} runs {1} here{2}", moduleInfo.describe(b.rank),
              describeKind(moduleInfo, theirs, mine), describe(b.iteration));
  if (sameKind && !(mine.peer->asInteger() && theirs.peer->asInteger()))
    return blameDifference(loc, "the root of this " + mine.describe(),
                           {mine.peer}, {theirs.peer})
        .note(theirs.op->getLoc(), partner);
  return Finding(DiagId::CollectiveMismatch, loc,
                 formatv("{0} runs {1} in {2}{3}, but it is matched with {4}",
                         moduleInfo.describe(a.rank),
                         describeKind(moduleInfo, mine, theirs),
                         mine.group->name(), describe(a.iteration),
                         describeKind(moduleInfo, theirs, mine)))
      .note(theirs.op->getLoc(), partner)
      .note(loc,
            "collectives are matched by order: run the same ones in the same "
            "order on every member");
}

bool isSender(const Party &party) {
  const Message &message = party.message;
  return message.is(TransferKind::Send) ||
         (message.is(TransferKind::Broadcast) &&
          message.peer->asInteger() ==
              message.group->layout.position(party.rank));
}

/// `b` is the sender if there is one.
static std::optional<Finding> compareContents(const ModuleInfo &moduleInfo,
                                              const Party &a, const Party &b) {
  const Message &mine = a.message, &theirs = b.message;
  bool hasSender = isSender(b);
  auto mismatch = [&](DiagId id, const auto &expected, const auto &got,
                      const std::string &advice) {
    std::string subject = mine.describe() + describe(a.iteration);
    std::string message =
        hasSender
            ? formatv("{0} expects {1} from this {2}, but its {3} sends {4}",
                      moduleInfo.describe(a.rank), printToString(expected),
                      subject, mine.isPointToPoint() ? "peer" : "root",
                      printToString(got))
                  .str()
            : formatv("{0} brings {1} to this {2}, but it is matched with {3}",
                      moduleInfo.describe(a.rank), printToString(expected),
                      subject, printToString(got))
                  .str();
    return Finding(id, mine.op->getLoc(), message)
        .note(theirs.op->getLoc(),
              formatv("{0} {1} {2} here{3}", moduleInfo.describe(b.rank),
                      hasSender ? "sends" : "brings",
                      theirs.type ? printToString(theirs.type)
                                  : printToString(got),
                      describe(b.iteration)))
        .note(mine.op->getLoc(), advice);
  };
  auto adviseOn = [&](StringRef conversion) -> std::string {
    if (hasSender)
      return formatv("receive {0} and {1} it afterwards", theirs.type,
                     conversion);
    return formatv("{0} to one type on every member first, or check the order "
                   "of the collectives",
                   conversion);
  };
  if (mine.type && mine.type.getElementType() != theirs.type.getElementType())
    return mismatch(DiagId::DtypeMismatch, mine.type.getElementType(),
                    theirs.type.getElementType(), adviseOn("cast"));
  // Only dtopt's own dynamic sizes are exchanged, and so must be on both sides.
  if (mine.type && (isa<foreign::TransferOp>(mine.op)
                        ? failed(verifyCompatibleShape(mine.type, theirs.type))
                        : mine.type.getShape() != theirs.type.getShape()))
    return mismatch(DiagId::ShapeMismatch, mine.type, theirs.type,
                    mine.sizes.empty() && theirs.sizes.empty()
                        ? adviseOn("reshape")
                        : "a dimension must be dynamic on both sides or on "
                          "neither; use tensor.cast");
  for (auto [size, other] : llvm::zip(mine.sizes, theirs.sizes))
    if (size && other && size->asInteger() && other->asInteger() &&
        size != other)
      return mismatch(DiagId::ShapeMismatch,
                      "a dynamic size of " + Twine(*size->asInteger()),
                      *other->asInteger(), "give both sides the same sizes");
  if (mine.label && theirs.label && mine.label != theirs.label)
    return mismatch(
        DiagId::LabelMismatch, mine.label, theirs.label,
        "ops are matched by order, not by label: use one order on both "
        "sides");
  return std::nullopt;
}

std::optional<Finding> findDisagreement(const ModuleInfo &moduleInfo,
                                        const Party &a, const Party &b) {
  if (a.guard != b.guard) {
    bool aIsFreer = a.guard->operands.size() < b.guard->operands.size();
    const Party &bound = aIsFreer ? b : a, &other = aIsFreer ? a : b;
    Finding finding =
        blameGuards(bound.message.op->getLoc(), bound.message.describe(),
                    bound.guard, other.guard)
            .note(other.message.op->getLoc(),
                  formatv("{0} must be matched with {1} here",
                          moduleInfo.describe(bound.rank),
                          moduleInfo.describe(other.rank)));
    // Alike collectives under unknown conditions are clearly meant to match.
    finding.canBeTrusted = a.guard->divergence == Divergence::Unknown &&
                           b.guard->divergence == Divergence::Unknown &&
                           a.message.isAlike(b.message);
    return finding;
  }
  if (!a.message.isPointToPoint())
    if (std::optional<Finding> finding = compareCollectives(moduleInfo, a, b))
      return finding;
  return isSender(a) ? compareContents(moduleInfo, b, a)
                     : compareContents(moduleInfo, a, b);
}

using Steps = SmallVector<const ReplicaStep *>;

/// How a message describes two ranks that must take the same steps.
struct Wording {
  StringRef relation, two, why;
};
constexpr Wording kReplicas{"are replicas", "two replicas",
                            ", which must stay equal"},
    kShards{"hold shards of one parameter", "two shards of a parameter",
            ", which has one update"};

static std::optional<Finding> compareReplicas(const ModuleInfo &moduleInfo,
                                              Rank rank, const Steps &mine,
                                              Rank other, const Steps &theirs,
                                              bool areWhole, Wording wording) {
  if (mine.size() < theirs.size())
    return compareReplicas(moduleInfo, other, theirs, rank, mine, areWhole,
                           wording);
  for (auto [index, step] : llvm::enumerate(
           ArrayRef(mine).take_front(areWhole ? mine.size() : theirs.size()))) {
    const ReplicaStep *match = index < theirs.size() ? theirs[index] : nullptr;
    Location loc = step->op->getLoc();
    std::string name = step->op->getName().stripDialect().str();
    std::string replicas =
        formatv("{0} and {1} {2}", moduleInfo.describe(rank),
                moduleInfo.describe(other), wording.relation);
    if (!match || step->verb != match->verb ||
        step->cohorts != match->cohorts) {
      Finding finding(DiagId::DivergentControl, loc,
                      formatv("{0}, but only the first runs this {1} at this "
                              "point; run the same gradient ops on both",
                              replicas, name));
      if (match)
        finding.note(match->op->getLoc(), "the second runs this instead")
            .dependsOn(match->guard);
      return finding.dependsOn(step->guard);
    }
    if (step->guard != match->guard)
      return blameGuards(loc, name, step->guard, match->guard)
          .note(match->op->getLoc(), replicas);
    if (step->scalars == match->scalars)
      continue;
    std::string subject = "the factor for these synced gradients";
    if (step->verb == GradientVerb::Step)
      subject = "the learning rate of this step";
    else if (step->color->isReduced)
      subject = "what this " + name + " gives to reduced gradients";
    Terms both = step->scalars;
    llvm::append_range(both, match->scalars);
    // With the same leaves, they may be two forms of one value.
    bool mayBeEqual = llvm::all_of(
        std::array{Term::Kind::Source, Term::Kind::Constant},
        [&](Term::Kind kind) {
          return leaves(step->scalars, kind) == leaves(match->scalars, kind);
        });
    return blameDivergence(loc, subject, both)
        .value_or(
            Finding(
                mayBeEqual ? DiagId::Unproven : DiagId::DivergentControl, loc,
                subject + " is computed differently on " + wording.two.str())
                .dependsOn(both))
        .note(match->op->getLoc(), replicas + wording.why.str());
  }
  return std::nullopt;
}

/// The steps and factors of sharded cohorts, each by itself.
static llvm::MapVector<const Cohort *, Steps>
findStepsOfShards(const ModuleInfo &moduleInfo, const Trace &trace,
                  std::deque<ReplicaStep> &kept) {
  llvm::MapVector<const Cohort *, Steps> found;
  for (const Cohort &cohort : moduleInfo.cohorts)
    if (cohort.isSharded &&
        cohort.holders->contains(moduleInfo.mesh, trace.rank))
      found[&cohort];
  for (const ReplicaStep &step : trace.replicaSteps) {
    if (found.empty() ||
        (step.verb != GradientVerb::Step && step.verb != GradientVerb::Scale))
      continue;
    kept.push_back(step);
    kept.back().cohorts = nullptr;
    for (int32_t index : step.cohorts.asArrayRef())
      if (const Cohort &cohort = moduleInfo.cohorts[index]; cohort.isSharded)
        found[&cohort].push_back(&kept.back());
  }
  return found;
}

static std::optional<Finding> findDivergentShards(const ModuleInfo &moduleInfo,
                                                  ArrayRef<Trace> traces,
                                                  bool areWhole) {
  std::deque<ReplicaStep> kept;
  DenseMap<std::pair<const Cohort *, Rank>, std::pair<Rank, Steps>> firsts;
  for (const Trace &trace : traces)
    for (const auto &[cohort, steps] :
         findStepsOfShards(moduleInfo, trace, kept)) {
      auto [first, isNew] = firsts.try_emplace(
          {cohort, cohort->sliceGroup->layout.leader(trace.rank)}, trace.rank,
          steps);
      if (isNew)
        continue;
      if (std::optional<Finding> finding = compareReplicas(
              moduleInfo, first->second.first, first->second.second, trace.rank,
              steps, areWhole, kShards))
        return finding;
    }
  return std::nullopt;
}

std::optional<Finding> findDivergentReplicas(const ModuleInfo &moduleInfo,
                                             ArrayRef<Trace> traces) {
  bool areWhole = llvm::none_of(
      traces, [](const Trace &trace) { return trace.stop.has_value(); });
  // The first rank of each instance, and its steps.
  DenseMap<std::pair<const ColorInfo *, Rank>, std::pair<Rank, Steps>> firsts;
  for (const Trace &trace : traces) {
    DenseMap<const ColorInfo *, Steps> byColor;
    for (const ReplicaStep &step : trace.replicaSteps)
      byColor[step.color].push_back(&step);
    for (const ColorInfo &color : moduleInfo.colors) {
      if (!color.sync->layout.contains(trace.rank))
        continue;
      const Steps &steps = byColor[&color];
      auto [first, isNew] = firsts.try_emplace(
          {&color, color.sync->layout.leader(trace.rank)}, trace.rank, steps);
      if (isNew)
        continue;
      if (std::optional<Finding> finding = compareReplicas(
              moduleInfo, first->second.first, first->second.second, trace.rank,
              steps, areWhole, kReplicas))
        return finding;
    }
  }
  return findDivergentShards(moduleInfo, traces, areWhole);
}

} // namespace dtopt
