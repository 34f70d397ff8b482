#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

#include <queue>

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PARTITIONPARAMSPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

/// Layers that go to one owner together.
struct Job {
  double weight;
  MutableArrayRef<int64_t> owners;
};

/// Gives each job, heaviest first, to the position with the least load so far.
void assignGreedily(MutableArrayRef<Job> jobs, MutableArrayRef<double> loads) {
  llvm::stable_sort(
      jobs, [](const Job &a, const Job &b) { return a.weight > b.weight; });
  using Position = std::pair<double, int64_t>;
  std::priority_queue<Position, std::vector<Position>, std::greater<>> lightest;
  for (auto [position, load] : llvm::enumerate(loads))
    lightest.emplace(load, position);
  for (Job &job : jobs) {
    int64_t position = lightest.top().second;
    lightest.pop();
    llvm::fill(job.owners, position);
    lightest.emplace(loads[position] += job.weight, position);
  }
}

class Partitioner {
public:
  explicit Partitioner(const Model &model) : model(model) {
    for (const ParamInfo &param : model.params) {
      owners.emplace_back(param.layers);
      if (param.cohort->orthogonalization)
        matricesByColor[param.cohort->color].push_back(&param);
    }
  }

  void run(bool byCost) {
    for (const auto &[color, params] : matricesByColor) {
      // Positions past the number of layers could never be chosen.
      int64_t positions = 1;
      for (const ParamInfo *param : params)
        positions = std::min(positions + param->layers, color->shardSize);
      if (byCost)
        partitionByCost(params, positions);
      else
        partitionBySize(params, positions);
    }
    Builder builder(model.module);
    for (const ParamInfo &param : model.params)
      if (param.cohort->orthogonalization)
        param.op->setAttr(attr::kOwners,
                          builder.getDenseI64ArrayAttr(owners[param.index]));
      else if (param.cohort->rule)
        param.op->setAttr(attr::kShards, builder.getI64IntegerAttr(
                                             param.cohort->color->shardSize));
  }

private:
  void partitionBySize(ArrayRef<const ParamInfo *> params, int64_t positions) {
    auto jobs = llvm::map_to_vector(params, [&](const ParamInfo *param) {
      return Job{static_cast<double>(param->elements), owners[param->index]};
    });
    std::vector<double> loads(positions);
    assignGreedily(jobs, loads);
  }

  void partitionByCost(ArrayRef<const ParamInfo *> params, int64_t positions) {
    llvm::MapVector<const RankSet *, std::vector<Job>> jobsByHolders;
    for (const ParamInfo *param : params) {
      double work = param->matrix.work(
          std::ssize(param->cohort->orthogonalization->coefficients));
      // The elementwise part keeps a rule without iteration steps balanced.
      work += static_cast<double>(param->matrix.localElements());
      for (int64_t &owner : owners[param->index])
        jobsByHolders[param->cohort->holders].push_back({work, owner});
    }
    // Pipeline stages share a color but no ranks, so they are balanced apart.
    SmallVector<std::pair<const RankSet *, std::vector<double>>> placed;
    for (auto &[holders, jobs] : jobsByHolders) {
      std::vector<double> loads(positions);
      for (const auto &[others, theirLoads] : placed)
        if (holders->firstShared(model.mesh, *others))
          for (auto [load, theirs] : llvm::zip(loads, theirLoads))
            load = std::max(load, theirs);
      assignGreedily(jobs, loads);
      placed.emplace_back(holders, std::move(loads));
    }
    // A stack's layers weigh the same. Sorted, each owner's travel as one run.
    for (const ParamInfo *param : params)
      llvm::sort(owners[param->index]);
  }

  const Model &model;
  llvm::MapVector<const ColorInfo *, SmallVector<const ParamInfo *>>
      matricesByColor;
  /// By parameter and layer.
  std::vector<std::vector<int64_t>> owners;
};

void warnOfAmbiguousDivisor(const Model &model) {
  const ColorInfo *first = nullptr;
  for (const Cohort *cohort : model.select({GradientVerb::Sync, nullptr})) {
    const ColorInfo *color = cohort->color;
    ColorOp op = color->op;
    if (!op || op.getDivisor())
      continue;
    if (!first)
      first = color;
    if (color->syncSize == first->syncSize)
      continue;
    InFlightDiagnostic diagnostic =
        warning(op.getLoc(), Rule::AmbiguousDivisor)
        << "gradients of @" << op.getSymName() << " are divided by "
        << color->syncSize << " and those of @"
        << ColorOp(first->op).getSymName() << " by " << first->syncSize
        << ", both by default; set 'divisor' to the number of ranks that the "
           "loss is averaged over";
    diagnostic.attachNote(first->op->getLoc()) << "the other color";
    return;
  }
}

struct PartitionParams : impl::PartitionParamsPassBase<PartitionParams> {
  using Base::Base;

  LogicalResult partitionOnce(const Model &model) {
    if (partition != "cost" && partition != "size")
      return error(model.meshOp, Rule::BadOption)
             << "partition is cost or size, not '" << partition << "'";
    return decideOnce(model, attr::kPartition,
                      StringAttr::get(&getContext(), partition), [&] {
                        warnOfAmbiguousDivisor(model);
                        Partitioner(model).run(partition == "cost");
                        return success();
                      });
  }

  void runOnOperation() override {
    if (failed(
            runOnModel(getOperation(), getArgument(), [&](const Model &model) {
              return partitionOnce(model);
            })))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
