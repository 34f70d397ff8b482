// Writes the tables that dtopt-c/Module.h defines.

#include "Lowering.h"

#include "dtopt-c/Backend.h"
#include "dtopt/Transforms/Legalization.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/raw_sha1_ostream.h"

#include <cstring>

using namespace mlir;

namespace dtopt {
namespace {

static_assert(static_cast<int>(DeviceKind::Cpu) == DTOPT_DEVICE_CPU &&
              static_cast<int>(DeviceKind::Cuda) == DTOPT_DEVICE_CUDA &&
              static_cast<int>(DeviceKind::Xpu) == DTOPT_DEVICE_XPU);
static_assert(static_cast<int>(Orthogonalization::Scale::Aspect) ==
                  DTOPT_SCALE_ASPECT &&
              static_cast<int>(Orthogonalization::Scale::Spectral) ==
                  DTOPT_SCALE_SPECTRAL &&
              static_cast<int>(Orthogonalization::Scale::MatchAdamW) ==
                  DTOPT_SCALE_MATCH_ADAMW);

class ManifestWriter {
public:
  ManifestWriter(const Plan &plan, const Model &model, const Callees &callees)
      : plan(plan), model(model), callees(callees),
        words(sizeof(dtopt_manifest) / sizeof(int64_t)) {}

  std::vector<int64_t> write() && {
    const Target &target = *plan.target;
    MeshOp mesh = model.meshOp;
    addDigestOfCode();
    dtopt_span rules = addRules();
    dtopt_manifest header{
        .abi_version = DTOPT_ABI_VERSION,
        .device_kind = static_cast<int64_t>(target.device),
        .has_tensors_on_host = target.hasTensorsOnHost(),
        .axis_sizes = add(mesh.getAxisSizes()),
        .devices = add(mesh.getNodeDevices()),
        .groups = addGroups(),
        .buckets = addBuckets(),
        .params = addParams(),
        .entries = addEntries(),
        .batch_elements = target.batchElements,
        .total_kernel = callees.totalKernel,
        .rules = rules,
        .shares_memory =
            target.kernels == Target::Kernels::Vector &&
            valueOr<bool>(model.module->getAttr(attr::kSharedMemory), false)};
    std::memcpy(words.data(), &header, sizeof(header));
    return std::move(words);
  }

private:
  /// Items of any size, padded with zero bytes to whole words.
  template <typename Items>
  dtopt_span add(const Items &items, size_t extraBytes = 0) {
    size_t bytes = items.size() * sizeof(*items.data());
    dtopt_span span{std::ssize(words), std::ssize(items)};
    words.resize(words.size() +
                 llvm::divideCeil(bytes + extraBytes, sizeof(int64_t)));
    if (bytes > 0)
      std::memcpy(&words[span.begin], items.data(), bytes);
    return span;
  }
  dtopt_span addText(StringRef text) { return add(text, /*extraBytes=*/1); }
  template <typename Range, typename Convert>
  dtopt_span addEach(Range &&range, const Convert &convert) {
    using Item = decltype(convert(*std::begin(range)));
    std::vector<Item> items;
    items.reserve(llvm::range_size(range));
    for (auto &&element : range)
      items.push_back(convert(element));
    return add(items);
  }
  dtopt_span addLists(const std::vector<std::vector<int64_t>> &lists) {
    return addEach(lists,
                   [&](const std::vector<int64_t> &list) { return add(list); });
  }

  void addDigestOfCode();
  dtopt_span addRules();
  dtopt_span addGroups();
  dtopt_iteration_record describeIteration(const Bucket &bucket);
  dtopt_span addBuckets();
  dtopt_span addParams();
  dtopt_value_record describeValue(Type type, StringAttr uniform);
  dtopt_entry_record describeEntry(StringRef program, const Entry &entry);
  dtopt_span addEntries();

  const Plan &plan;
  const Model &model;
  const Callees &callees;
  std::vector<int64_t> words;
  DenseMap<Operation *, int64_t> ruleNumbers;
};

} // namespace

/// Nothing refers to it, but ranks compare their manifests.
void ManifestWriter::addDigestOfCode() {
  llvm::raw_sha1_ostream digest;
  auto flags = OpPrintingFlags().assumeVerified().useLocalScope();
  for (Operation &op : ModuleOp(model.module))
    if (isa<FunctionOpInterface, UpdateRuleOpInterface>(op))
      op.print(digest, flags.enableDebugInfo(false));
  add(digest.sha1());
}

dtopt_span ManifestWriter::addRules() {
  return addEach(
      ModuleOp(model.module).getOps<UpdateRuleOpInterface>(),
      [&](UpdateRuleOpInterface rule) {
        ruleNumbers.try_emplace(rule, ruleNumbers.size());
        return dtopt_rule_record{
            .name = addText(SymbolTable::getSymbolName(rule)),
            .kind = addText(rule->getName().getStringRef()),
            .state_names =
                addEach(rule.getStateNames(),
                        [&](StringRef name) { return addText(name); }),
            .settings =
                addEach(rule.getSettings(), [&](const Setting &setting) {
                  return dtopt_setting_record{addText(setting.name),
                                              setting.value, setting.limit};
                })};
      });
}

dtopt_span ManifestWriter::addGroups() {
  DenseMap<const GroupInfo *, int64_t> uses;
  model.module->walk([&](Operation *op) {
    if (auto communication = dyn_cast<CommunicationOpInterface>(op)) {
      Transfer transfer = communication.getTransfer();
      uses[model.findGroup(transfer.group)] |= transfer.isPointToPoint()
                                                   ? DTOPT_FOR_MESSAGES
                                                   : DTOPT_FOR_COLLECTIVES;
    } else if (isa<BucketNormOp>(op) && model.mesh.worldSize() > 1) {
      uses[&model.world()] |= DTOPT_FOR_COLLECTIVES;
    }
  });
  for (const Bucket &bucket : plan.buckets) {
    if (bucket.cohort->rule && bucket.syncSize * bucket.shardSize > 1)
      uses[bucket.shard] |= DTOPT_FOR_COLLECTIVES;
    if (bucket.sliceGroup)
      uses[bucket.sliceGroup] |= DTOPT_FOR_COLLECTIVES;
  }
  return addEach(model.groups, [&](const GroupInfo &group) {
    return dtopt_group_record{.name = addText(group.name()),
                              .instances = addLists(group.layout.getLists()),
                              .axes = add(group.layout.getAxes()),
                              .filter =
                                  addLists(group.layout.getFilter().allowed),
                              .uses = uses.lookup(&group)};
  });
}

dtopt_iteration_record ManifestWriter::describeIteration(const Bucket &bucket) {
  const Cohort &cohort = *bucket.cohort;
  if (!cohort.orthogonalization)
    return {};
  const Orthogonalization &iteration = *cohort.orthogonalization;
  dtopt_span coefficients = add(iteration.coefficients);
  coefficients.count *= 3;
  return {.coefficients = coefficients,
          .eps = iteration.eps,
          .extra_scale = iteration.extraScale,
          .scale = static_cast<int64_t>(iteration.scale),
          .input_major = iteration.inputMajor,
          .operand_type = dtypeWord(bucket.iterationType),
          .workspace_type = dtypeWord(bucket.iterationStorageType),
          .slice_group = bucket.sliceGroup ? int64_t{bucket.sliceGroup->index}
                                           : int64_t{DTOPT_NONE}};
}

dtopt_span ManifestWriter::addBuckets() {
  const std::vector<dtopt_kernel_record> &kernels = callees.bucketKernels;
  DenseMap<std::pair<Attribute, int64_t>, int64_t> tallies;
  auto tallyOf = [&](const Bucket &bucket) -> int64_t {
    Attribute cohort = BucketOp(bucket.op).getCohortAttr();
    if (!cohort)
      return bucket.index;
    return tallies
        .try_emplace({cohort, kernels[bucket.index].count_step}, bucket.index)
        .first->second;
  };
  return addEach(plan.buckets, [&](const Bucket &bucket) {
    return dtopt_bucket_record{
        .holders = addLists(bucket.cohort->holders->allowed),
        .size = bucket.size,
        .param_type = dtypeWord(bucket.paramType),
        .gradient_type = dtypeWord(bucket.gradientType),
        .compute_type = dtypeWord(bucket.computeType),
        .is_trained = bucket.cohort->rule ? 1 : 0,
        .state_count = bucket.stateCount,
        .sync_group = bucket.sync->index,
        .shard_group = bucket.shard->index,
        .divisor = bucket.divisor,
        .tally = tallyOf(bucket),
        .kernels = kernels[bucket.index],
        .iteration = describeIteration(bucket),
        .rule = ruleNumbers.lookup_or(bucket.cohort->rule, DTOPT_NONE),
        .gradient_wire_type =
            dtypeWord(findGradientWires(plan, bucket).second.type)};
  });
}

dtopt_span ManifestWriter::addParams() {
  std::vector<dtopt_param_record> records(model.params.size());
  for (const Bucket &bucket : plan.buckets)
    for (const Slot &slot : bucket.slots) {
      ParamOp op = slot.param->op;
      const MatrixLayout &matrix = slot.param->matrix;
      records[slot.param->index] = {.name = addText(op.getSymName()),
                                    .shape = add(op.getTensorType().getShape()),
                                    .bucket = bucket.index,
                                    .offset = slot.offset,
                                    .owners = add(slot.owners),
                                    .split = add(matrix.split),
                                    .rows = matrix.local[0],
                                    .columns = matrix.local[1],
                                    .slice_count = matrix.sliceCount,
                                    .slice_dim = matrix.sliceDim,
                                    .split_dim = matrix.splitDim,
                                    .split_join = matrix.splitJoin,
                                    .runs = add(slot.matrix.runs),
                                    .cut = slot.matrix.cut,
                                    .keeps_slices = slot.matrix.keepsSlices};
    }
  model.module->walk([&](AccumulateOp op) {
    records[model.findParam(op.getParamAttr())->index].is_accumulated = 1;
  });
  return add(records);
}

dtopt_value_record ManifestWriter::describeValue(Type type,
                                                 StringAttr uniform) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return {.type = dtypeWord(getElementTypeOrSelf(type)),
          .shape = add(tensor ? tensor.getShape() : ArrayRef<int64_t>()),
          .uniform = uniform ? addText(uniform) : dtopt_span{0, DTOPT_NONE},
          .is_on_device = plan.target->isPassedOnDevice(type)};
}

dtopt_entry_record ManifestWriter::describeEntry(StringRef program,
                                                 const Entry &entry) {
  std::string obstacle = findCallObstacle(entry);
  dtopt_entry_record record{.program = addText(program),
                            .ranks = addLists(entry.ranks->allowed),
                            .function = DTOPT_NONE,
                            .obstacle = addText(obstacle),
                            .takes_synced = entry.takesSyncedGrads,
                            .leaves_synced = entry.leavesSyncedGrads};
  if (!obstacle.empty())
    return record;
  FunctionOpInterface function = entry.function;
  record.function = callees.entryWrappers.at(&entry);
  record.arguments =
      addEach(function.getArguments(), [&](BlockArgument argument) {
        return describeValue(argument.getType(),
                             function.getArgAttrOfType<StringAttr>(
                                 argument.getArgNumber(), attr::kUniform));
      });
  record.results = addEach(function.getResultTypes(), [&](Type type) {
    return describeValue(type, nullptr);
  });
  return record;
}

dtopt_span ManifestWriter::addEntries() {
  std::vector<dtopt_entry_record> records;
  for (const auto &[program, entries] : model.programs)
    for (const Entry &entry : entries)
      records.push_back(describeEntry(program, entry));
  return add(records);
}

std::vector<int64_t> buildManifest(const Plan &plan, const Model &model,
                                   const Callees &callees) {
  return ManifestWriter(plan, model, callees).write();
}

} // namespace dtopt
