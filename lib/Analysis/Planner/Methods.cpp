// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Prices each route, cut and form of a layer's iteration, and keeps the best.

#include "Methods.h"

#include "dtopt/Support/Alignment.h"

#include <cmath>

using namespace mlir;

namespace dtopt::planner {

/// A step multiplies a rounding error in the Gram matrix by a². This allows
/// three steps of the named coefficients, and fewer of steeper ones.
constexpr double kMaxGrowth = 2000;

/// The first Gram matrix has the widest spectrum, and serves two steps.
static std::vector<int64_t> findGramRuns(const Orthogonalization &iteration) {
  std::vector<int64_t> runs;
  double growth = 1;
  for (const auto &[a, b, c] : iteration.coefficients) {
    growth *= a * a;
    if (runs.empty() || growth > kMaxGrowth ||
        runs.back() == (runs.size() == 1 ? 2 : kMaxGramRun)) {
      runs.push_back(0);
      growth = a * a;
    }
    ++runs.back();
  }
  return runs;
}

Methods::Methods(const CostModel &costs, const PlannerOptions &options,
                 Measure measure)
    : costs(costs), measure(measure), options(options),
      kindsByParam(costs.moduleInfo.params.size()) {
  for (const Cohort &cohort : costs.moduleInfo.cohorts)
    if (cohort.sliceGroup)
      colorsWithSlices.insert(cohort.color);
  for (const Cohort &cohort : costs.moduleInfo.cohorts) {
    if (!cohort.hasLayers())
      continue;
    std::map<std::tuple<MatrixLayout, int64_t, int64_t, bool, bool>,
             SmallVector<const ParamInfo *>>
        alike;
    // An empty stack must not be cut as others of its shape are.
    for (const ParamInfo *param : cohort.params)
      alike[{param->matrix, bytesOf(ParamOp(param->op).getComputeType()),
             keptBytesPerElement(*param),
             ParamOp(param->op).getStorage().roundsStochastically(),
             param->layers == 0}]
          .push_back(param);
    for (const auto &[key, params] : alike) {
      int64_t layers = 0;
      for (const ParamInfo *param : params)
        layers += param->layers;
      kinds.push_back(describe(*params.front(), layers));
      for (const ParamInfo *param : params)
        kindsByParam[param->index] = &kinds.back();
    }
  }
}

/// Only numbers of owners that fill nodes evenly, so that all teams are alike.
/// Listed nodes have no pattern, and the worst team stands for all.
SmallVector<int64_t> Methods::findCuts(const Cohort &cohort) const {
  const ColorInfo &color = *cohort.color;
  SmallVector<int64_t> cuts = {1};
  // The collectives on slices must come before all others in their color. A
  // dtopt.matmul needs whole operands.
  if (!options.cutsMatrices || colorsWithSlices.contains(&color) ||
      cohort.rule->hasGemm)
    return cuts;
  int64_t near = costs.countNeighbours(cohort, *color.shard, color.shardSize);
  bool takesAny =
      near == color.shardSize || MeshOp(costs.moduleInfo.meshOp).getNodesAttr();
  for (int64_t cut = 2; cut <= std::min(color.shardSize, kMaxCut); ++cut)
    if (takesAny || near % cut == 0 || cut % near == 0)
      cuts.push_back(cut);
  return cuts;
}

SmallVector<MatrixPlan> Methods::findRoutes(const ParamInfo &param) const {
  const Cohort &cohort = *param.cohort;
  SmallVector<Route> routes = {Route::None};
  if (param.matrix.sliceCount > 1 && cohort.rule->orthogonalization) {
    routes = {Route::InPlace, Route::ToOwner};
    if (options.cutsMatrices && !cohort.rule->hasGemm)
      routes.push_back(Route::SharedGram);
  }
  int64_t coOwners =
      cohort.maySpread() ? cohort.color->syncSize / cohort.color->shardSize : 1;
  SmallVector<MatrixPlan> plans;
  for (int64_t spread = 1; spread <= std::min(coOwners, kMaxSpread); ++spread)
    for (Route route : routes)
      if (MatrixPlan plan{param.matrix, {}, 1, route, spread};
          coOwners % spread == 0 && plan.isPossible())
        plans.push_back(std::move(plan));
  return plans;
}

/// What a layer pays for the places that stay empty in an owner's last round.
static double findIdleFactor(const ParamInfo &param, const MatrixPlan &matrix,
                             int64_t layers) {
  int64_t own = std::max<int64_t>(
      llvm::divideCeilSigned(layers, param.cohort->color->shardSize), 1);
  return static_cast<double>(roundUp(own, matrix.layersInRound())) /
         static_cast<double>(own);
}

/// Memory is never underestimated: there may be padding, and full batches.
Need Methods::needOf(const ParamInfo &param, const MatrixPlan &matrix,
                     int64_t layers) const {
  int64_t owned = matrix.ownedBy(0).count;
  if (owned == 0 || layers == 0)
    return {};
  const Target &target = costs.target;
  Cost cost =
      costs.ofIteration(param, matrix) * findIdleFactor(param, matrix, layers);
  int64_t computeBytes = bytesOf(ParamOp(param.op).getComputeType());
  const RuleInfo &rule = *param.cohort->rule;
  // Without an iteration, the passes over memory are most of the time. With
  // one, the elements keep a rule without iteration steps balanced.
  auto elements = static_cast<double>(owned);
  cost.seconds += rule.orthogonalization
                      ? elements / costs.machine.flopsPerSecond
                      : costs.ofPasses(param, elements);
  int64_t state =
      countKeptBytes(param, owned) +
      alignBuffer(countSmallState(rule, matrix.layout) * computeBytes);
  return {.seconds = cost.seconds,
          .work = cost.work,
          .state = static_cast<double>(state),
          .scratch = static_cast<double>(
              matrix.layersAtOnce(layers, target.batchElements) *
              costs.scratchBytes(param, matrix))};
}

Kind Methods::describe(const ParamInfo &param, int64_t layers) const {
  using Form = PlannerOptions::Form;
  const RuleInfo &rule = *param.cohort->rule;
  Orthogonalization iteration =
      rule.orthogonalization.value_or(Orthogonalization());
  // A Gram matrix in bf16 is too coarse to serve a second step.
  bool allowsGram = options.form != Form::Plain &&
                    !workTypesOf(costs.target, param).operand.isBF16();
  SmallVector<std::vector<int64_t>> forms;
  if (!allowsGram || options.form != Form::Gram)
    forms.emplace_back(iteration.coefficients.size(), 1);
  if (allowsGram)
    forms.push_back(findGramRuns(iteration));

  SmallVector<MatrixPlan> routes = findRoutes(param);
  Kind kind{.leastWork = INFINITY, .leastShare = INFINITY};
  for (int64_t cut : findCuts(*param.cohort)) {
    std::optional<Method> best;
    for (const MatrixPlan &route : routes)
      for (const std::vector<int64_t> &runs : forms) {
        MatrixPlan matrix = route;
        matrix.runs = runs;
        matrix.cut = cut;
        if (cut > 1 && !matrix.isPossible())
          continue;
        Need need = needOf(param, matrix, layers);
        kind.leastShare = std::min(
            kind.leastShare, need.work / findIdleFactor(param, matrix, layers));
        if (cut == 1)
          kind.leastWork = kind.leastShare;
        if (!best || need.level(measure) < best->need.level(measure))
          best = {std::move(matrix), need};
      }
    if (best &&
        (kind.methods.empty() ||
         best->need.level(measure) < kind.methods.back().need.level(measure)))
      kind.methods.push_back(std::move(*best));
  }
  return kind;
}

Assignment Methods::startAssignment() const {
  Assignment assignment(kindsByParam.size());
  for (const ParamInfo &param : costs.moduleInfo.params)
    if (const Kind *kind = kindOf(param))
      assignment[param.index] = {kind->methods.front().matrix,
                                 std::vector<int64_t>(param.layers)};
  return assignment;
}

} // namespace dtopt::planner
