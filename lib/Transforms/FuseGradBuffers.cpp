#include "dtopt/Analysis/Loads.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Interfaces/CallInterfaces.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_FUSEGRADBUFFERSPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

/// The parameters in the order in which their gradients become ready.
SmallVector<const ParamInfo *> findReadyOrder(const Model &model) {
  // Going backwards meets each gradient's last accumulate first.
  SmallVector<Operation *> open;
  auto pushContents = [&](Operation *function) {
    function->walk([&](Operation *op) {
      if (isa<AccumulateOp, CallOpInterface>(op))
        open.push_back(op);
    });
  };
  for (const auto &[name, entries] : model.programs)
    for (const Entry &entry : entries)
      pushContents(entry.function);

  llvm::SetVector<const ParamInfo *> latestFirst;
  SymbolTableCollection symbols;
  DenseSet<Operation *> visited;
  while (!open.empty()) {
    Operation *op = open.pop_back_val();
    if (auto accumulate = dyn_cast<AccumulateOp>(op))
      latestFirst.insert(model.findParam(accumulate.getParamAttr()));
    else if (Operation *callee =
                 cast<CallOpInterface>(op).resolveCallableInTable(&symbols);
             callee && visited.insert(callee).second)
      pushContents(callee);
  }
  latestFirst.insert_range(llvm::make_pointer_range(model.params));
  return llvm::to_vector(llvm::reverse(latestFirst));
}

struct Filling {
  SmallVector<const ParamInfo *> params;
  int64_t elements = 0;
  /// When its last gradient is ready.
  size_t readyAt = 0;
};

std::vector<Filling> fillBuckets(const Model &model, double limitBytes) {
  using Kind = std::tuple<const Cohort *, Type, Type, unsigned, Attribute>;
  DenseMap<Kind, size_t> open;
  std::vector<Filling> buckets;
  for (auto [time, param] : llvm::enumerate(findReadyOrder(model))) {
    ParamOp op = param->op;
    Kind kind{param->cohort, op.getElementType(), op.getGradientType(),
              op.hasMasterCopy(), op->getAttr(attr::kDevice)};
    auto [current, isFirst] = open.try_emplace(kind);
    int64_t elementBytes = op.getGradientType().getWidth() / 8;
    if (isFirst || limitBytes == 0 ||
        static_cast<double>(
            (buckets[current->second].elements + param->elements) *
            elementBytes) > limitBytes) {
      current->second = buckets.size();
      buckets.emplace_back();
    }
    Filling &bucket = buckets[current->second];
    bucket.params.push_back(param);
    bucket.elements += roundUp(param->elements, kSlotAlignment);
    bucket.readyAt = time;
  }
  llvm::sort(buckets, [](const Filling &a, const Filling &b) {
    return a.readyAt < b.readyAt;
  });
  return buckets;
}

int64_t firstOwner(const ParamInfo *param) {
  auto owners = param->op->getAttrOfType<DenseI64ArrayAttr>(attr::kOwners);
  return owners && !owners.empty() ? owners[0] : 0;
}

class Fuser {
public:
  Fuser(const Model &model, const Target &target)
      : model(model), target(target), builder(model.module->getContext()),
        symbols(model.module), bucketsByParam(model.params.size()) {}

  LogicalResult run(double limitBytes) {
    if (!model.params.empty())
      builder.setInsertionPointAfter(model.params.back().op);
    for (Filling &filling : fillBuckets(model, limitBytes))
      declare(filling);
    WalkResult result = model.module->walk([&](GradientOpInterface op) {
      return WalkResult(isa<AccumulateOp>(op) ? success() : rewrite(op));
    });
    model.module->walk([&](ReadOp op) { waitBefore(op); });
    return failure(result.wasInterrupted());
  }

private:
  struct Declared {
    size_t index;
    const ParamInfo *first;
    FlatSymbolRefAttr name;
    bool hasCuts;
  };

  void declare(Filling &filling) {
    // A bucket travels at once, so inside it the owner is the better order.
    llvm::stable_sort(filling.params,
                      [](const ParamInfo *a, const ParamInfo *b) {
                        return firstOwner(a) < firstOwner(b);
                      });
    SmallVector<Attribute> names;
    SmallVector<int64_t> offsets;
    int64_t size = 0;
    for (const ParamInfo *param : filling.params) {
      names.push_back(FlatSymbolRefAttr::get(param->op));
      offsets.push_back(size);
      size += roundUp(param->elements, kSlotAlignment);
    }
    const ParamInfo *first = filling.params.front();
    if (first->cohort->rule && !first->cohort->orthogonalization)
      size = roundUp(size, first->cohort->color->shardSize * kShardAlignment);

    const ColorInfo &color = *first->cohort->color;
    auto op = BucketOp::create(
        builder, first->op->getLoc(),
        builder.getStringAttr("bucket" + Twine(bucketCount)),
        builder.getI64IntegerAttr(size), builder.getArrayAttr(names),
        builder.getDenseI64ArrayAttr(offsets),
        builder.getI64IntegerAttr(first->cohort->index), nameOf(color.sync),
        nameOf(color.shard), nameOf(first->cohort->sliceGroup),
        builder.getF64FloatAttr(color.divisor));
    copyDevice(first->op, op);
    auto name = FlatSymbolRefAttr::get(symbols.insert(op));
    bool hasCuts = llvm::any_of(filling.params, [](const ParamInfo *param) {
      return param->op->hasAttr(attr::kCut);
    });
    bucketsByCohort[first->cohort].push_back(
        {bucketCount++, first, name, hasCuts});
    for (const ParamInfo *param : filling.params)
      bucketsByParam[param->index] = name;
  }

  static FlatSymbolRefAttr nameOf(const GroupInfo *group) {
    return group && group->op ? FlatSymbolRefAttr::get(group->op) : nullptr;
  }

  static void copyDevice(Operation *from, Operation *to) {
    if (Attribute device = from->getAttr(attr::kDevice))
      to->setAttr(attr::kDevice, device);
  }

  /// In the order that the verifier has proved safe, and by readiness within
  /// it.
  SmallVector<Declared> selectBuckets(const GradientAction &action) {
    SmallVector<Declared> selected;
    for (const Cohort *cohort : model.select(action))
      llvm::append_range(selected, bucketsByCohort[cohort]);
    auto order = [](const Declared &bucket) {
      return std::pair(bucket.first->cohort->turn(), bucket.index);
    };
    llvm::sort(selected, [&](const Declared &a, const Declared &b) {
      return order(a) < order(b);
    });
    return selected;
  }

  template <typename BucketOpType, typename... Args>
  Operation *emit(Operation *original, Args... args) {
    Operation *op = BucketOpType::create(builder, original->getLoc(), args...);
    copyDevice(original, op);
    return op;
  }

  enum class Buffers : uint8_t { Gradients, Parameters, Both };

  void waitFor(Operation *user, FlatSymbolRefAttr bucket, Buffers buffers) {
    WaitBucketOp::create(builder, user->getLoc(), bucket.getValue(),
                         buffers != Buffers::Parameters,
                         buffers != Buffers::Gradients);
  }

  void waitBefore(ReadOp read) {
    const ParamInfo &param = *model.findParam(read.getParamAttr());
    builder.setInsertionPoint(read);
    if (param.cohort->rule)
      waitFor(read, bucketsByParam[param.index], Buffers::Parameters);
  }

  /// Whether its matrices are updated without any other rank.
  static bool iteratesAlone(const Declared &bucket) {
    return bucket.first->cohort->orthogonalization &&
           !bucket.first->cohort->sliceGroup && !bucket.hasCuts;
  }

  /// Where publishing blocks, owners finish all of a color's work before anyone
  /// waits for a result, and that of the next colors if they need nobody for
  /// it.
  LogicalResult expandStep(StepOp step, ArrayRef<Declared> buckets) {
    SmallVector<Declared> unpublished;
    auto publish = [&] {
      for (const Declared &bucket : std::exchange(unpublished, {}))
        emit<PublishBucketOp>(step, bucket.name);
    };
    while (!buckets.empty()) {
      ArrayRef<Declared> ofColor =
          buckets.take_while([&](const Declared &bucket) {
            return bucket.first->cohort->color ==
                   buckets.front().first->cohort->color;
          });
      if (target.overlapsTravel || !llvm::all_of(ofColor, iteratesAlone))
        publish();
      // All slices are gathered before anything is published.
      bool publishesEarly =
          target.overlapsTravel && !ofColor.back().first->cohort->sliceGroup;
      for (const Declared &bucket : ofColor) {
        Type type = ParamOp(bucket.first->op).getComputeType();
        auto rate = llvm::find_if(
            step.getRates(), [&](Value lr) { return lr.getType() == type; });
        if (rate == step.getRates().end())
          return error(step, Rule::PassOrder)
                 << "this step has no " << spell(type)
                 << " learning rate; run --dtopt-insert-lr-casts before "
                    "--dtopt-fuse-grad-buffers";
        waitFor(step, bucket.name, Buffers::Both);
        emit<UpdateBucketOp>(step, bucket.name, *rate, Value());
        unpublished.push_back(bucket);
        if (publishesEarly)
          publish();
      }
      buckets = buckets.drop_front(ofColor.size());
    }
    publish();
    return success();
  }

  void expandNorm(Operation *norm, ArrayRef<Declared> buckets) {
    SmallVector<Attribute> names;
    for (const Declared &bucket : buckets) {
      waitFor(norm, bucket.name, Buffers::Gradients);
      emit<AddSquaresOp>(norm, bucket.name, builder.getI64IntegerAttr(1));
      names.push_back(bucket.name);
    }
    norm->replaceAllUsesWith(emit<BucketNormOp>(
        norm, norm->getResult(0).getType(), builder.getArrayAttr(names)));
  }

  /// A sync or a scale needs no wait: local gradients never travel, and scaling
  /// synced ones only changes their factor.
  LogicalResult rewrite(GradientOpInterface op) {
    builder.setInsertionPoint(op);
    GradientAction action = op.getAction();
    SmallVector<Declared> buckets = selectBuckets(action);
    ExpansionOp::create(
        builder, op->getLoc(),
        builder.getStringAttr(op->getName().stripDialect()),
        action.targets ? builder.getArrayAttr(action.getTargetList()) : nullptr,
        action.scalars, Value());
    if (auto step = dyn_cast<StepOp>(*op)) {
      if (failed(expandStep(step, buckets)))
        return failure();
    } else if (action.verb == GradientVerb::Norm) {
      expandNorm(op, buckets);
    } else {
      for (const Declared &bucket : buckets)
        if (action.verb == GradientVerb::Sync) {
          emit<ReduceBucketOp>(op, bucket.name);
        } else if (action.verb == GradientVerb::Scale) {
          emit<ScaleBucketOp>(op, bucket.name, action.scalars.front());
        } else {
          waitFor(op, bucket.name, Buffers::Gradients);
          emit<ZeroBucketOp>(op, bucket.name);
        }
    }
    op->erase();
    return success();
  }

  const Model &model;
  const Target &target;
  OpBuilder builder;
  SymbolTable symbols;
  DenseMap<const Cohort *, SmallVector<Declared>> bucketsByCohort;
  std::vector<FlatSymbolRefAttr> bucketsByParam;
  size_t bucketCount = 0;
};

struct FuseGradBuffers : impl::FuseGradBuffersPassBase<FuseGradBuffers> {
  using Base::Base;

  LogicalResult fuseOnce(const Model &model) {
    if (failed(requireEarlier(model, getArgument(),
                              {attr::kPartition, attr::kTarget})))
      return failure();
    ModuleOp module = model.module;
    const Target *target =
        findTarget(module->getAttrOfType<StringAttr>(attr::kTarget),
                   model.meshOp->getLoc());
    if (!target)
      return failure();
    double megabytes = target->defaultBufferMb;
    if (!commBufferMb.empty() &&
        (StringRef(commBufferMb).getAsDouble(megabytes) ||
         !std::isfinite(megabytes) || megabytes < 0))
      return error(model.meshOp, Rule::BadOption)
             << "comm-buffer-mb is a number of MiB, 0 or more, not '"
             << commBufferMb << "'";
    return decideOnce(
        model, attr::kCommBufferMb, Builder(module).getF64FloatAttr(megabytes),
        [&]() -> LogicalResult {
          if (auto buckets = module.getOps<BucketOp>(); !buckets.empty())
            return error(*buckets.begin(), Rule::BadPlan)
                   << "buckets are made by this pass, not written by hand";
          if (failed(Fuser(model, *target).run(std::ldexp(megabytes, 20))))
            return failure();
          // Only now is the padding known.
          return verifyMemoryCap(model);
        });
  }

  void runOnOperation() override {
    if (failed(runOnModel(getOperation(), getArgument(),
                          [&](const Model &model) { return fuseOnce(model); })))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
