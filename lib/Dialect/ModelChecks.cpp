#include "ModelChecks.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Limits.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

static LogicalResult verifyTiling(const Model &model, const ColorInfo &color,
                                  ArrayRef<Rank> ranks) {
  const Group &sync = color.sync->layout, &shard = color.shard->layout;
  if (&sync == &shard)
    return success();
  for (Rank rank : ranks) {
    if (!sync.contains(rank) && !shard.contains(rank))
      continue;
    if (sync.contains(rank) && shard.contains(rank) &&
        sync.contains(shard.leader(rank)) &&
        sync.leader(shard.leader(rank)) == sync.leader(rank))
      continue;
    // A shard instance may lie wholly outside the replicas.
    if (!sync.contains(rank) && !sync.contains(shard.leader(rank)))
      continue;
    return error(color.op, Rule::BadColor)
           << "the instances of " << color.shard->name()
           << " must tile those of " << color.sync->name()
           << ", but they do not at " << model.describe(rank);
  }
  return success();
}

static LogicalResult verifyWholeInstances(const Model &model,
                                          const Cohort &cohort,
                                          const GroupInfo &group,
                                          ArrayRef<Rank> ranks) {
  // The usual case needs no look at ranks, of which experts tell many apart.
  auto isFree = [&](int64_t axis) {
    return cohort.holders->allowed[axis].empty();
  };
  if (!group.layout.isListed() &&
      llvm::all_of(group.layout.getAxes(), isFree) &&
      llvm::all_of(group.layout.getFilter().allowed,
                   [](const auto &allowed) { return allowed.empty(); }))
    return success();
  ParamOp param = cohort.params.front()->op;
  auto holds = [&](Rank rank) {
    return cohort.holders->contains(model.mesh, rank);
  };
  for (Rank rank : ranks) {
    if (!group.layout.contains(rank)) {
      if (holds(rank))
        return error(param, Rule::NotAMember)
               << model.describe(rank) << " holds @" << param.getSymName()
               << " but is not in " << group.name()
               << "; narrow the parameter's ranks";
      continue;
    }
    Rank leader = group.layout.leader(rank);
    if (holds(rank) == holds(leader))
      continue;
    InFlightDiagnostic diagnostic =
        error(param, Rule::NotAMember)
        << "the holders of @" << param.getSymName()
        << " are not whole instances of " << group.name() << ": "
        << model.describe(holds(rank) ? rank : leader) << " holds it, but "
        << model.describe(holds(rank) ? leader : rank) << " does not";
    diagnostic.attachNote(group.op->getLoc())
        << "use a group whose instances lie within the holders";
    return diagnostic;
  }
  return success();
}

/// Owners gather a sliced matrix among themselves, so its slices must lie on
/// ranks that own the same things. That also keeps them off each other's
/// replicas.
static LogicalResult verifySlices(const Model &model, const Cohort &cohort,
                                  ArrayRef<Rank> ranks) {
  const GroupInfo &slices = *cohort.sliceGroup;
  if (failed(verifyWholeInstances(model, cohort, slices, ranks)))
    return failure();
  const Group &sync = cohort.color->sync->layout;
  const Group &shard = cohort.color->shard->layout;
  ParamOp param = cohort.params.front()->op;
  for (Rank rank : ranks) {
    if (!cohort.holders->contains(model.mesh, rank))
      continue;
    Rank leader = slices.layout.leader(rank), replica = sync.leader(rank);
    if (slices.layout.position(replica) != slices.layout.position(rank))
      return error(param, Rule::BadSlice)
             << model.describe(replica) << " and " << model.describe(rank)
             << " are replicas of @" << param.getSymName()
             << ", but hold different slices of it; give it a color whose "
                "sync group does not span "
             << slices.name();
    if (sync.leader(slices.layout.leader(replica)) != sync.leader(leader) ||
        shard.position(rank) != shard.position(leader))
      return error(param, Rule::BadSlice)
             << model.describe(leader) << " and " << model.describe(rank)
             << " hold slices of @" << param.getSymName()
             << ", so they need matching places in "
             << cohort.color->shard->name()
             << "; list that group's instances in matching order";
  }
  return success();
}

static LogicalResult verifyEntries(const Model &model, StringRef program,
                                   ArrayRef<Entry> entries) {
  for (auto [index, entry] : llvm::enumerate(entries))
    for (const Entry &earlier : entries.take_front(index)) {
      std::optional<Rank> rank =
          entry.ranks->firstShared(model.mesh, *earlier.ranks);
      if (!rank)
        continue;
      InFlightDiagnostic diagnostic =
          error(entry.function, Rule::BadEntry)
          << model.describe(*rank) << " has two entries in program \""
          << program << "\"; narrow dtopt.ranks or name another dtopt.program";
      diagnostic.attachNote(earlier.function->getLoc()) << "the other entry";
      return diagnostic;
    }
  return success();
}

LogicalResult verifyRule(UpdateRuleOpInterface rule) {
  StringRef kind = rule->getName().getStringRef();
  if (!rule->hasAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName()))
    return error(rule, Rule::BadSymbol)
           << kind << " is an update rule, and so needs a symbol name";
  llvm::StringSet<> states, settings;
  for (StringRef name : rule.getStateNames())
    if (!states.insert(name).second)
      return error(rule, Rule::BadAttribute)
             << kind << " has two state tensors named '" << name << "'";
  for (const Setting &setting : rule.getSettings()) {
    if (!settings.insert(setting.name).second)
      return error(rule, Rule::BadAttribute)
             << kind << " has two settings named '" << setting.name << "'";
    if (std::isnan(setting.value) || setting.value < 0 ||
        setting.value >= setting.limit)
      return error(rule, Rule::BadAttribute)
             << setting.name
             << spell(llvm::format(" must lie in [0, %g), and is %g",
                                   setting.limit, setting.value));
  }
  return success();
}

LogicalResult verifyMembership(const Model &model) {
  std::vector<Rank> ranks = model.sampleRanks();
  for (const ColorInfo &color : model.colors)
    if (failed(verifyTiling(model, color, ranks)))
      return failure();
  DenseSet<std::tuple<const ColorInfo *, const RankSet *, const GroupInfo *>>
      checked;
  for (const Cohort &cohort : model.cohorts) {
    if (!checked.insert({cohort.color, cohort.holders, cohort.sliceGroup})
             .second)
      continue;
    if (failed(
            verifyWholeInstances(model, cohort, *cohort.color->sync, ranks)) ||
        (cohort.sliceGroup && failed(verifySlices(model, cohort, ranks))))
      return failure();
  }
  for (const auto &[name, entries] : model.programs)
    if (failed(verifyEntries(model, name, entries)))
      return failure();
  return success();
}

/// The number of blocks in one layer.
static FailureOr<int64_t> countBlocks(ParamOp op, const MatrixLayout &matrix) {
  if (matrix.split.empty())
    return 1;
  int64_t extent = matrix.whole()[matrix.splitDim], period = 0;
  for (int64_t length : matrix.split)
    period = std::min(period + std::min(length, kMaxElements), kMaxElements);
  if (period > extent || extent % period != 0)
    return error(op, Rule::BadSplit)
           << "the split pattern of @" << op.getSymName() << " covers "
           << period << (matrix.splitDim == 0 ? " rows" : " columns")
           << ", which does not fill " << extent
           << "; is a block missing from it?";
  return std::ssize(matrix.split) * (matrix.splitJoin ? 1 : extent / period);
}

LogicalResult layOutMatrices(ParamInfo &param, int64_t &matricesSoFar) {
  ParamOp op = param.op;
  // Elementwise rules give the same result however a tensor is cut.
  if (!param.cohort->orthogonalization)
    return success();
  ArrayRef<int64_t> shape = op.getTensorType().getShape();
  if (shape.size() < 2)
    return error(op, Rule::NotAMatrix)
           << spell(op.getOptimizer()) << " needs a matrix, but @"
           << op.getSymName() << " is a " << spell(op.getType())
           << "; give it an elementwise rule such as dtopt.adamw";
  param.layers = shape.size() == 3 ? shape.consume_front() : 1;

  MatrixLayout &matrix = param.matrix;
  matrix = {.local = {shape.front(), llvm::product_of(shape.drop_front())},
            .sliceDim = op.getSliceDim(),
            .split = op.getSplit(),
            .splitDim = op.getSplitDim(),
            .splitJoin = op.getSplitJoin()};
  if (const GroupInfo *slices = param.cohort->sliceGroup) {
    matrix.sliceCount = slices->layout.commonSize().value_or(0);
    if (matrix.sliceCount == 0)
      return error(op, Rule::BadSlice)
             << "the instances of " << slices->name() << " differ in size";
  }
  if (std::ranges::max(matrix.local) > kMaxMatrixSide ||
      std::ranges::max(matrix.whole()) > kMaxMatrixSide ||
      matrix.localElements() > kMaxElements / matrix.sliceCount)
    return error(op, Rule::TooLarge)
           << "a matrix has at most 2^31 - 1 rows and columns, and 2^48 "
              "elements";
  FailureOr<int64_t> blocks = countBlocks(op, matrix);
  if (failed(blocks))
    return failure();
  if (param.layers > (kMaxMatrices - matricesSoFar) / *blocks)
    return error(op, Rule::TooLarge)
           << "the module has more than " << kMaxMatrices << " matrices";
  matricesSoFar += param.layers * *blocks;
  return success();
}

} // namespace dtopt
