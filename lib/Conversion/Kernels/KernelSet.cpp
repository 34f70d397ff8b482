// Which of the step's kernels each bucket needs. Each is built once.

#include "StepKernels.h"

#include "dtopt/Dialect/Diagnostics.h"

#include <map>

using namespace mlir;

namespace dtopt {
namespace {

class KernelSet {
public:
  explicit KernelSet(Lowering &lowering) : lowering(lowering) {}

  dtopt_kernel_record describe(const Bucket &bucket) {
    dtopt_kernel_record record{.load_master = DTOPT_NONE,
                               .update = DTOPT_NONE,
                               .take_gradients = DTOPT_NONE,
                               .fused_update = DTOPT_NONE};
    if (bucket.cohort->rule) {
      lowering.builder.setLoc(bucket.cohort->rule->getLoc());
      addUpdate(bucket, record);
      addGradientKernels(bucket, record);
    }
    if (bucket.cohort->orthogonalization)
      addMatrixKernels(bucket, record);
    return record;
  }

private:
  /// Also without shared memory, where they work on pieces of messages.
  bool fusesUpdates() const {
    return lowering.plan.target->kernels == Target::Kernels::Vector &&
           lowering.model.module->hasAttr(attr::kSharedMemory);
  }

  /// Settings are no part of a kernel.
  Operation *firstAlike(UpdateRuleOpInterface rule) {
    NamedAttrList form(rule->getAttrDictionary());
    form.erase(SymbolTable::getSymbolAttrName());
    for (const Setting &setting : rule.getSettings())
      form.set(setting.name, UnitAttr::get(rule->getContext()));
    return rulesByForm
        .try_emplace({rule->getName(), form.getDictionary(rule->getContext())},
                     rule)
        .first->second;
  }

  /// A kernel is known by its name and, if it depends on one, by its rule.
  int64_t get(const Twine &name, Operation *rule,
              function_ref<void(Kernel &)> build) {
    auto [entry, isNew] = built.try_emplace({name.str(), rule});
    if (isNew) {
      std::unique_ptr<Kernel> kernel = Kernel::create(lowering, name);
      build(*kernel);
      entry->second = kernel->getIndex();
    }
    return entry->second;
  }

  void addUpdate(const Bucket &bucket, dtopt_kernel_record &record) {
    Operation *rule = firstAlike(bucket.cohort->rule);
    StringRef ruleName = rule->getName().stripDialect();
    record.count_step =
        get(ruleName + ".count_step." + spell(bucket.computeType), rule,
            [&](Kernel &k) { scalarCounts[rule] = buildCountStep(k, bucket); });
    record.scalar_count = scalarCounts[rule];
    auto getPhase = [&](StringRef part, Phase phase) {
      return get(ruleName + "." + part + "." + spell(bucket.paramType) +
                     (bucket.hasMasterCopy ? ".master." : ".") +
                     spell(bucket.gradientType),
                 rule, [&](Kernel &k) {
                   buildUpdate(k, bucket, record.scalar_count, phase);
                 });
    };
    if (bucket.cohort->orthogonalization) {
      record.direction = getPhase("direction", Phase::Direction);
      record.apply = getPhase("apply", Phase::Apply);
    } else {
      record.update = getPhase("update", Phase::Both);
      if (fusesUpdates())
        record.fused_update = getPhase("fused_update", Phase::Fused);
    }
    if (bucket.hasMasterCopy)
      record.load_master =
          get("load_master." + spell(bucket.paramType), nullptr,
              [&](Kernel &k) { buildLoadMaster(k, bucket); });
  }

  void addGradientKernels(const Bucket &bucket, dtopt_kernel_record &record) {
    std::string gradient = spell(bucket.gradientType);
    if (fusesUpdates())
      record.take_gradients =
          get("take_gradients." + gradient, nullptr,
              [&](Kernel &k) { buildTakeGradients(k, bucket); });
    record.note_factor = get("note_factor", nullptr, buildNoteFactor);
    record.square_sum = get("square_sum." + gradient, nullptr, [&](Kernel &k) {
      buildGradientSquares(k, bucket);
    });
    record.scale = get("scale." + gradient + "." + spell(bucket.computeType),
                       nullptr, [&](Kernel &k) { buildScale(k, bucket); });
  }

  void addMatrixKernels(const Bucket &bucket, dtopt_kernel_record &record) {
    std::string compute = spell(bucket.computeType);
    std::string types = compute + "." + spell(bucket.iterationType);
    record.measure = get("measure." + compute, nullptr,
                         [&](Kernel &k) { buildMeasure(k, bucket); });
    record.pack =
        get("pack." + types, nullptr, [&](Kernel &k) { buildPack(k, bucket); });
    record.unpack = get("unpack." + types, nullptr,
                        [&](Kernel &k) { buildUnpack(k, bucket); });
  }

  Lowering &lowering;
  std::map<std::pair<std::string, Operation *>, int64_t> built;
  DenseMap<Operation *, int64_t> scalarCounts;
  DenseMap<std::pair<OperationName, Attribute>, Operation *> rulesByForm;
};

} // namespace

std::vector<dtopt_kernel_record> buildKernels(Lowering &lowering) {
  KernelSet kernels(lowering);
  std::vector<dtopt_kernel_record> records;
  records.reserve(lowering.plan.buckets.size());
  for (const Bucket &bucket : lowering.plan.buckets)
    records.push_back(kernels.describe(bucket));
  return records;
}

int64_t buildTotalKernel(Lowering &lowering) {
  lowering.builder.setLoc(lowering.model.meshOp->getLoc());
  std::unique_ptr<Kernel> kernel = Kernel::create(lowering, "total");
  kernel->forEachSet([&](Value set) { kernel->addUp(set); });
  return kernel->getIndex();
}

} // namespace dtopt
