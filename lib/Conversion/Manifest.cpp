// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Writes the tables that dtopt-c/Module.h defines.

#include "Lowering.h"

#include "dtopt-c/Backend.h"
#include "dtopt/Analysis/UnsavedState.h"
#include "dtopt/Support/ExactSum.h"
#include "dtopt/Transforms/Legalization.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/raw_sha1_ostream.h"
#include "llvm/Support/xxhash.h"

#include <cstring>

using namespace mlir;

namespace dtopt {
namespace {

static_assert(static_cast<int>(DeviceKind::Cpu) == DTOPT_DEVICE_CPU &&
              static_cast<int>(DeviceKind::Cuda) == DTOPT_DEVICE_CUDA &&
              static_cast<int>(DeviceKind::Xpu) == DTOPT_DEVICE_XPU);

class ManifestWriter {
public:
  explicit ManifestWriter(Lowering &lowering)
      : lowering(lowering), plan(lowering.plan),
        moduleInfo(lowering.moduleInfo),
        words(sizeof(dtopt_manifest) / sizeof(int64_t)) {}

  std::vector<int64_t> write() && {
    const Target &target = *plan.target;
    MeshOp mesh = moduleInfo.meshOp;
    addDigestOfCode();
    dtopt_span rules = addRules(), layouts = addLayouts(), tables = addTables();
    bool hasGemm =
        moduleInfo.module
            ->walk([](sched::GemmOp) { return WalkResult::interrupt(); })
            .wasInterrupted();
    Operation *state = findUnsavedState(moduleInfo.module);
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
        .layouts = layouts,
        .tables = tables,
        .multiplies = hasGemm,
        .norm_parts =
            target.kernels == Target::Kernels::Gpu ? sched::kMaxPartials : 1,
        .rules = rules,
        .shares_memory = sharesMemory(moduleInfo.module),
        .unsaved_state =
            addText(state ? SymbolTable::getSymbolName(state).strref() : ""),
        .has_one_queue =
            target.splitsBatches() &&
            valueOr<bool>(moduleInfo.module->getAttr(attr::kOneQueue), true)};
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
  dtopt_span addPairs(const GroupInfo &group);
  dtopt_span addGroups();
  dtopt_span addLayouts();
  dtopt_span addTables();
  int64_t numberRoutine(const Bucket &bucket, StringRef role);
  dtopt_span addBuckets();
  dtopt_span addParams();
  dtopt_value_record describeValue(Type type, StringAttr uniform);
  dtopt_entry_record describeEntry(StringRef program, const Entry &entry);
  dtopt_span addEntries();

  Lowering &lowering;
  const Plan &plan;
  const ModuleInfo &moduleInfo;
  std::vector<int64_t> words;
  DenseMap<const RuleInfo *, int64_t> ruleNumbers;
};

} // namespace

/// Nothing refers to it, but ranks compare their manifests.
void ManifestWriter::addDigestOfCode() {
  llvm::raw_sha1_ostream digest;
  auto flags = OpPrintingFlags().assumeVerified().useLocalScope();
  for (Operation &op : ModuleOp(moduleInfo.module))
    if (isa<FunctionOpInterface, RuleOp>(op))
      op.print(digest, flags.enableDebugInfo(false));
  add(digest.sha1());
}

dtopt_span ManifestWriter::addRules() {
  return addEach(moduleInfo.rules, [&](const RuleInfo &rule) {
    ruleNumbers.try_emplace(&rule, ruleNumbers.size());
    return dtopt_rule_record{
        .name = addText(SymbolTable::getSymbolName(rule.op)),
        .kind = addText(rule.kind),
        .state_names = addEach(
            rule.states,
            [&](const RuleInfo::State &state) { return addText(state.name); }),
        .settings = addEach(rule.settings, [&](const Setting &setting) {
          return dtopt_setting_record{addText(setting.name), setting.value,
                                      setting.limit, setting.isSigned};
        })};
  });
}

dtopt_span ManifestWriter::addPairs(const GroupInfo &group) {
  auto ends = group.op->getAttrOfType<DenseI64ArrayAttr>(attr::kPairs);
  if (!ends)
    return {0, DTOPT_NONE};
  dtopt_span pairs = add(ends.asArrayRef());
  pairs.count /= 2;
  return pairs;
}

/// The words of a dtopt_collective_record, which can be sorted.
using Collective = std::array<int64_t, 4>;

static Collective describeCollective(const Plan &plan,
                                     CommunicationOpInterface op) {
  Transfer transfer = op.getTransfer();
  auto kind = static_cast<int64_t>(transfer.kind);
  auto wires = findWires(plan, op);
  if (!wires)
    return {kind, DTOPT_I8, DTOPT_SUM, 0};
  RankedTensorType type = transfer.getType();
  auto [written, wire] = *wires;
  // An element may be sent as several bytes.
  int64_t parts =
      llvm::divideCeilSigned(bytesOf(written.type), bytesOf(wire.type));
  return {kind, dtypeWord(wire.type),
          static_cast<int64_t>(wire.reduction.value_or(Reduction::Sum)),
          type.hasStaticShape() ? type.getNumElements() * parts
                                : int64_t{DTOPT_NONE}};
}

dtopt_span ManifestWriter::addGroups() {
  DenseMap<const GroupInfo *, int64_t> uses;
  DenseMap<const GroupInfo *, std::set<Collective>> collectives;
  moduleInfo.module->walk([&](Operation *op) {
    if (auto communication = dyn_cast<CommunicationOpInterface>(op)) {
      Transfer transfer = communication.getTransfer();
      const GroupInfo *group = moduleInfo.findGroup(transfer.group);
      uses[group] |= transfer.isPointToPoint() ? DTOPT_FOR_MESSAGES
                                               : DTOPT_FOR_COLLECTIVES;
      if (!transfer.isPointToPoint())
        collectives[group].insert(describeCollective(plan, communication));
    } else if (isa<BucketNormOp>(op) && moduleInfo.mesh.worldSize() > 1) {
      uses[&moduleInfo.world()] |= DTOPT_FOR_COLLECTIVES;
      collectives[&moduleInfo.world()].insert(
          {DTOPT_ALL_REDUCE, DTOPT_F64, DTOPT_SUM, 1});
    }
  });
  for (const Bucket &bucket : plan.buckets) {
    if (bucket.cohort->rule && bucket.syncSize * bucket.shardSize > 1)
      uses[bucket.shard] |= DTOPT_FOR_COLLECTIVES;
    if (bucket.sliceGroup)
      uses[bucket.sliceGroup] |= DTOPT_FOR_COLLECTIVES;
  }
  return addEach(moduleInfo.groups, [&](const GroupInfo &group) {
    dtopt_group_record record{.name = addText(group.name()),
                              .instances = addLists(group.layout.getLists()),
                              .axes = add(group.layout.getAxes()),
                              .filter =
                                  addLists(group.layout.getFilter().allowed),
                              .uses = uses.lookup(&group)};
    if (plan.target->connectsLazily()) {
      if ((record.uses & DTOPT_FOR_MESSAGES) != 0)
        record.pairs = addPairs(group);
      record.collectives = add(llvm::to_vector(collectives.lookup(&group)));
    }
    return record;
  });
}

/// Empty unless the parameter has several blocks with state of their own.
static std::string formatBlocks(const ParamInfo &param) {
  const RuleInfo *rule = param.cohort->rule;
  const MatrixLayout &matrix = param.matrix;
  if (!rule || rule->countDividedStates() == std::ssize(rule->states) ||
      matrix.localElements() == 0 || matrix.blocks().size() == 1)
    return "";
  return llvm::formatv(
      "[{0} {1:$[,]}{2}]", matrix.splitDim == 0 ? "rows" : "columns",
      llvm::make_range(matrix.split.begin(), matrix.split.end()),
      matrix.splitJoin ? " joined" : "");
}

dtopt_span ManifestWriter::addLayouts() {
  int64_t next = 0;
  return addEach(
      ModuleOp(moduleInfo.module).getOps<sched::LayoutOp>(),
      [&](sched::LayoutOp op) {
        lowering.numbers[op.getSymNameAttr()] = next++;
        return dtopt_layout_record{
            .elements = op.getElementsAttr().getInt(),
            .owners = op.getOwnersAttr().getInt(),
            .share = op.getShareAttr().getInt(),
            .team = static_cast<int64_t>(op.getTeam()),
            .at_once = op.getAtOnceAttr().getInt(),
            .round = op.getRoundAttr().getInt(),
            .spread = op.getSpreadAttr().getInt(),
            .scratch_bytes = op.getScratchAttr().getInt(),
            .small_elements = op.getSmallAttr().getInt(),
            .states = addEach(
                llvm::zip(op.getStateOffsets(), op.getStateShapes()),
                [&](auto state) {
                  auto [offset, shape] = state;
                  return dtopt_state_record{
                      offset, add(cast<DenseI64ArrayAttr>(shape).asArrayRef())};
                })};
      });
}

dtopt_span ManifestWriter::addTables() {
  std::vector<int64_t> all;
  for (auto tiles : ModuleOp(moduleInfo.module).getOps<sched::TilesOp>()) {
    lowering.numbers[tiles.getSymNameAttr()] = std::ssize(all);
    llvm::append_range(all, tiles.getTable());
  }
  return add(all);
}

int64_t ManifestWriter::numberRoutine(const Bucket &bucket, StringRef role) {
  auto name = bucket.op->getAttrOfType<FlatSymbolRefAttr>(role);
  if (!name)
    return DTOPT_NONE;
  auto [number, isNew] = lowering.numbers.try_emplace(name.getAttr());
  if (isNew)
    number->second = lowering.define(
        cast<func::FuncOp>(lowering.builder.lookUpSymbol(name.getValue())));
  return number->second;
}

dtopt_span ManifestWriter::addBuckets() {
  DenseMap<std::tuple<Attribute, const RuleInfo *, Type>, int64_t> cohorts;
  auto cohortOf = [&](const Bucket &bucket) -> int64_t {
    Attribute cohort = BucketOp(bucket.op).getCohortAttr();
    if (!cohort)
      return bucket.index;
    return cohorts
        .try_emplace({cohort, bucket.cohort->rule, bucket.computeType},
                     bucket.index)
        .first->second;
  };
  return addEach(plan.buckets, [&](const Bucket &bucket) {
    const RuleInfo *rule = bucket.cohort->rule;
    const ParamStorage &storage = bucket.storage;
    bool sumsExactly = plan.target->sumsByAllToAll(*bucket.slots.front().param);
    int64_t gradients = sumsExactly
                            ? ExactSumLayout(bucket.size, bucket.shardSize,
                                             bucket.syncSize / bucket.shardSize)
                                  .reach
                            : bucket.size;
    int64_t gradientBytes =
        rule && !bucket.cohort->color->hasHostGradients
            ? alignBuffer(gradients * bytesOf(bucket.gradientType))
            : 0;
    return dtopt_bucket_record{
        .holders = addLists(bucket.cohort->holders->allowed),
        .size = bucket.size,
        .param_type = dtypeWord(bucket.paramType),
        .gradient_type = dtypeWord(bucket.gradientType),
        .compute_type = dtypeWord(bucket.computeType),
        .gradient_bytes = gradientBytes,
        .term_bytes = sumsExactly ? gradientBytes : 0,
        .rule = ruleNumbers.lookup_or(rule, DTOPT_NONE),
        .state_count = rule ? rule->countDividedStates() : 0,
        .state_type = dtypeWord(storage.state),
        .master_type = !storage.master           ? int64_t{DTOPT_NONE}
                       : storage.hasHalfMaster() ? int64_t{DTOPT_I16}
                                                 : dtypeWord(storage.master),
        .needs_places = storage.needsPlaces(),
        .has_layers = bucket.cohort->hasLayers(),
        .sync_group = bucket.sync->index,
        .shard_group = bucket.shard->index,
        .slice_group = bucket.sliceGroup ? int64_t{bucket.sliceGroup->index}
                                         : int64_t{DTOPT_NONE},
        .divisor = bucket.divisor,
        .is_reduced = bucket.cohort->color->isReduced ? 1 : 0,
        .is_hosted = bucket.cohort->color->isHosted ? 1 : 0,
        .is_sharded = bucket.cohort->isSharded ? 1 : 0,
        .cohort = cohortOf(bucket),
        .counter_size =
            valueOr<int64_t>(bucket.op->getAttr(sched::kCounterSize), 0),
        .on_final = numberRoutine(bucket, sched::kOnFinal),
        .on_return = numberRoutine(bucket, sched::kOnReturn),
        .on_write = numberRoutine(bucket, sched::kOnWrite),
        .on_create = numberRoutine(bucket, sched::kOnCreate),
        .has_host_gradients = bucket.cohort->color->hasHostGradients ? 1 : 0,
        .all_to_all = bucket.allToAll.value_or(DTOPT_NONE),
        .piece_count = bucket.pieces,
        .staging_size = bucket.stagingSize};
  });
}

/// That of the first slice, as if it were the only one.
static dtopt_numbering numberElements(const ParamInfo &param,
                                      int64_t firstFactor) {
  ParamOp op = param.op;
  ArrayRef<int64_t> shape = op.getTensorType().getShape();
  auto elementsFrom = [&](int64_t dim) {
    return std::max<int64_t>(
        llvm::product_of(shape.drop_front(std::min(dim, std::ssize(shape)))),
        1);
  };
  int64_t factors = op.getStorage().isRescaled ? op.getRescale() : 0;
  std::string name =
      llvm::formatv("{0} {1}", op.getRoundingSeed(), op.getSymName());
  return {.key = static_cast<uint32_t>(llvm::xxh3_64bits(name)),
          .run = elementsFrom(op.getSliceDim() + (op.isStack() ? 1 : 0)),
          .inner_run = 1,
          .first_factor = firstFactor,
          .factor_stride =
              elementsFrom(op.getRescaleDim()) / std::max<int64_t>(factors, 1),
          .factor_count = factors};
}

dtopt_span ManifestWriter::addParams() {
  std::vector<dtopt_param_record> records(moduleInfo.params.size());
  for (const Bucket &bucket : plan.buckets)
    for (int64_t factors = 0; const Slot &slot : bucket.slots) {
      ParamOp op = slot.param->op;
      auto layout = op->getAttrOfType<FlatSymbolRefAttr>(sched::kLayout);
      records[slot.param->index] = {
          .name = addText(op.getSymName()),
          .shape = add(op.getTensorType().getShape()),
          .cuts = add(slot.param->sharding.cuts),
          .is_stack = op.isStack() ? 1 : 0,
          .bucket = bucket.index,
          .offset = slot.offset,
          .layout = bucket.cohort->hasLayers()
                        ? lowering.numbers.at(layout.getAttr())
                        : int64_t{DTOPT_NONE},
          .owners = add(slot.owners),
          .blocks = addText(formatBlocks(*slot.param)),
          .numbering = numberElements(*slot.param, factors),
          .slice_group =
              op.getSliceOf()
                  ? int64_t{moduleInfo.findGroup(op.getSliceOf())->index}
                  : int64_t{DTOPT_NONE}};
      factors += records[slot.param->index].numbering.factor_count;
    }
  moduleInfo.module->walk([&](AccumulateOp op) {
    records[moduleInfo.findParam(op.getParamAttr())->index].is_accumulated = 1;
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
  record.function = lowering.entryWrappers.at(&entry);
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
  for (const auto &[program, entries] : moduleInfo.programs)
    for (const Entry &entry : entries)
      records.push_back(describeEntry(program, entry));
  return add(records);
}

std::vector<int64_t> buildManifest(Lowering &lowering) {
  return ManifestWriter(lowering).write();
}

} // namespace dtopt
