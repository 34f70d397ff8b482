// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Restates StableHLO's collectives, sends and receives, and its devices' ids.

#include "Hlo.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace dtopt::foreign {
namespace {

/// What the numbers in an op's lists name, as in StableHLO's specification.
enum class Numbering : uint8_t {
  Replicas,
  Partitions,
  ReplicasWithAllPartitions,
  Devices
};

class HloTransfers {
public:
  HloTransfers(Declarations &declarations, ArrayRef<Stage> stages);
  void import(const Stage &stage, Operation *op);

private:
  /// Null if the lists are not of distinct devices. None stand for all.
  FlatSymbolRefAttr findGroup(const Stage &stage, Numbering numbering,
                              Operation *op = nullptr);
  void importCollective(const Stage &stage, Operation *op, TransferKind kind);
  void importMessage(const Stage &stage, Operation *op);
  FailureOr<Instances> findPairs(const Stage &stage, Operation *op);

  Declarations &declarations;
  ArrayRef<Stage> stages;
  FlatSymbolRefAttr devices;
  std::map<std::tuple<const Stage *, Numbering, const void *>,
           FlatSymbolRefAttr>
      groups;
  /// By a channel and whether they send on it.
  std::map<std::pair<int64_t, bool>, std::set<const Stage *>> users;
};

} // namespace

static std::optional<TransferKind> kindOfHlo(Operation *op) {
  return llvm::StringSwitch<std::optional<TransferKind>>(hloName(op))
      .Case("all_reduce", TransferKind::AllReduce)
      .Case("all_gather", TransferKind::AllGather)
      .Case("reduce_scatter", TransferKind::ReduceScatter)
      .Cases({"all_to_all", "collective_permute"}, TransferKind::AllToAll)
      .Case("collective_broadcast", TransferKind::Broadcast)
      .Case("send", TransferKind::Send)
      .Case("recv", TransferKind::Recv)
      .Default(std::nullopt);
}

bool isHloTransfer(Operation *op) { return kindOfHlo(op).has_value(); }

static bool isWithHost(Operation *op) {
  return valueOr(findAttribute(op, "is_host_transfer"), false);
}

static Numbering numberingOf(const Stage &stage, Operation *op) {
  Attribute global = findAttribute(op, "use_global_device_ids");
  if (!stage.hasCounts || (global && valueOr(global, true)))
    return Numbering::Devices;
  if (channelOf(op) <= 0)
    return Numbering::Replicas;
  return llvm::is_contained({"all_reduce", "all_gather", "reduce_scatter"},
                            hloName(op))
             ? Numbering::ReplicasWithAllPartitions
             : Numbering::Partitions;
}

static int64_t countIds(const Stage &stage, Numbering numbering) {
  if (numbering == Numbering::Devices)
    return stage.countDevices();
  return numbering == Numbering::Partitions ? stage.partitions : stage.replicas;
}

/// Lists of ranks, for lists of ids that are in range.
static Instances expand(const Stage &stage, Numbering numbering,
                        const Instances &lists) {
  int64_t copies = stage.countDevices() / countIds(stage, numbering);
  Instances instances;
  for (const std::vector<Rank> &ids : lists)
    for (int64_t copy = 0; copy < copies; ++copy) {
      if (copy == 0 || numbering != Numbering::ReplicasWithAllPartitions)
        instances.emplace_back();
      for (int64_t id : ids)
        instances.back().push_back(stage.first +
                                   (numbering == Numbering::Devices ? id
                                    : numbering == Numbering::Partitions
                                        ? copy * stage.partitions + id
                                        : id * stage.partitions + copy));
    }
  return instances;
}

static bool areDistinctBelow(ArrayRef<int64_t> ids, int64_t end) {
  DenseSet<int64_t> seen;
  return llvm::all_of(ids, [&](int64_t id) {
    return id >= 0 && id < end && seen.insert(id).second;
  });
}

HloTransfers::HloTransfers(Declarations &declarations, ArrayRef<Stage> stages)
    : declarations(declarations), stages(stages) {
  for (const Stage &stage : stages)
    for (Operation *op : stage.ops)
      if (llvm::is_contained({"send", "recv"}, hloName(op)) && !isWithHost(op))
        users[{channelOf(op), hloName(op) == "send"}].insert(&stage);
}

FlatSymbolRefAttr HloTransfers::findGroup(const Stage &stage,
                                          Numbering numbering, Operation *op) {
  Attribute written = op ? findAttribute(op, "replica_groups") : nullptr;
  auto [group, isNew] =
      groups.try_emplace({&stage, numbering, written.getAsOpaquePointer()});
  if (!isNew)
    return group->second;
  std::optional<Instances> lists =
      written ? readDeviceLists(op, "replica_groups") : Instances();
  if (!lists)
    return {};
  auto all = llvm::seq(countIds(stage, numbering));
  if (lists->empty())
    lists->emplace_back(all.begin(), all.end());
  std::vector<int64_t> ids;
  for (const std::vector<Rank> &list : *lists)
    llvm::append_range(ids, list);
  if (ids.size() == all.size() && areDistinctBelow(ids, std::ssize(all)))
    group->second = declarations.listed(expand(stage, numbering, *lists));
  return group->second;
}

/// What the members of a collective must agree on, besides their tensors.
static std::string describeVariant(Operation *op) {
  constexpr size_t kShownPairs = 8;
  std::string text;
  llvm::raw_string_ostream out(text);
  llvm::ListSeparator space(" ");
  for (Region &reduction : op->getRegions())
    for (Operation &step : reduction.getOps())
      if (!hloName(&step).ends_with("return"))
        out << space << step.getName().stripDialect();
  for (StringRef name : {"all_gather_dim", "scatter_dimension",
                         "split_dimension", "concat_dimension"})
    if (std::optional<int64_t> value = integerOf(findAttribute(op, name)))
      out << space << name << " = " << *value;
  if (std::optional<Instances> pairs =
          readDeviceLists(op, "source_target_pairs")) {
    llvm::sort(*pairs);
    std::string all;
    for (auto [index, pair] : llvm::enumerate(*pairs)) {
      std::string one = llvm::formatv("{0}->{1}", pair.front(), pair.back());
      all += one + " ";
      if (index < kShownPairs)
        out << space << one;
    }
    if (pairs->size() > kShownPairs)
      out << llvm::formatv(" and others ({0:x-})", llvm::xxh3_64bits(all));
  }
  if (op->getNumOperands() > 1)
    out << space << "of " << op->getNumOperands() << " tensors";
  // XLA tells collectives apart by it. JAX gives them all channel 1.
  if (channelOf(op) > 1)
    out << space << "on channel " << channelOf(op);
  return text;
}

void HloTransfers::importCollective(const Stage &stage, Operation *op,
                                    TransferKind kind) {
  Replacer builder(op);
  // A collective_permute has no groups. XLA has all devices come to it.
  FlatSymbolRefAttr group = findGroup(stage, numberingOf(stage, op), op);
  if (!group)
    return builder.giveUp("must list each device once in its replica_groups");
  if (op->getNumOperands() == 0 ||
      op->getNumOperands() != op->getNumResults() ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      !llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return builder.giveUp("must give a ranked tensor for each that it takes");
  std::string variant = describeVariant(op);
  SmallVector<Value> results;
  for (auto [input, type] : llvm::zip(op->getOperands(), op->getResultTypes()))
    results.push_back(builder.transfer(
        {.kind = kind,
         .group = group,
         .input = input,
         .result = type,
         .peer = kind == TransferKind::Broadcast ? builder.index(0) : Value(),
         .variant = variant}));
  builder.replace(results);
}

/// The ranks of each sender and its receiver.
FailureOr<Instances> HloTransfers::findPairs(const Stage &stage,
                                             Operation *op) {
  std::optional<Instances> pairs = readDeviceLists(op, "source_target_pairs");
  if (pairs && !pairs->empty()) {
    // Stages that have devices of their own number them through.
    bool areRanks = stages.back().first > 0;
    Numbering numbering = numberingOf(stage, op);
    int64_t end = areRanks ? declarations.getMesh().worldSize()
                           : countIds(stage, numbering);
    std::vector<int64_t> sources, targets;
    for (const std::vector<Rank> &pair : *pairs) {
      sources.push_back(pair.size() == 2 ? pair.front() : -1);
      targets.push_back(pair.back());
    }
    if (!areDistinctBelow(sources, end) || !areDistinctBelow(targets, end))
      return failure();
    return areRanks ? *pairs : expand(stage, numbering, *pairs);
  }
  // The stage at the channel's other end, or else the one that should be.
  bool sends = hloName(op) == "send";
  std::set<const Stage *> others = users[{channelOf(op), !sends}];
  others.erase(&stage);
  if (stages.back().first == 0 || others.size() > 1)
    return failure();
  bool looksAhead =
      sends ? &stage != &stages.back() : &stage == &stages.front();
  const Stage *other =
      others.empty() ? &stage + (looksAhead ? 1 : -1) : *others.begin();
  Instances found;
  for (int64_t device : llvm::seq(stage.countDevices()))
    found.push_back({(sends ? stage : *other).first + device,
                     (sends ? *other : stage).first + device});
  return found;
}

void HloTransfers::importMessage(const Stage &stage, Operation *op) {
  Replacer builder(op);
  if (isWithHost(op))
    return builder.replace();
  FailureOr<Instances> pairs = findPairs(stage, op);
  if (failed(pairs))
    return builder.giveUp(
        "does not tell its partner; give it source_target_pairs of distinct "
        "devices, or a channel that only one other stage has the other end of");
  bool sends = hloName(op) == "send";
  SmallVector<int64_t> peers(declarations.getMesh().worldSize(), -1);
  for (const std::vector<Rank> &pair : *pairs)
    peers[pair[sends ? 0 : 1]] = pair[sends ? 1 : 0];
  if (!devices)
    devices = declarations.communicator("devices");
  Value peer = tensor::ExtractOp::create(
      builder,
      arith::ConstantOp::create(builder, builder.getIndexTensorAttr(peers)),
      builder.position(devices));
  Value tag = builder.index(channelOf(op));
  auto takesPart = scf::IfOp::create(
      builder,
      arith::CmpIOp::create(builder, arith::CmpIPredicate::sge, peer,
                            builder.index(0)),
      /*withElseRegion=*/false);
  builder.setInsertionPointToStart(takesPart.thenBlock());
  for (Value value : sends ? ValueRange(op->getOperands()) : op->getResults())
    if (isa<RankedTensorType>(value.getType()))
      builder.transfer({.kind = sends ? TransferKind::Send : TransferKind::Recv,
                        .group = devices,
                        .input = sends ? value : Value(),
                        .result = sends ? Type() : value.getType(),
                        .peer = peer,
                        .tag = tag});
  builder.replace();
}

static bool isDeviceId(Operation *op) {
  return llvm::is_contained({"partition_id", "replica_id"}, hloName(op)) &&
         op->getNumResults() == 1;
}

/// It is a custom call that only XLA's GPU back end knows.
static bool isRaggedAllToAll(Operation *op) {
  return hloName(op) == "custom_call" &&
         formatAttribute(op, "call_target_name") == "\"ragged_all_to_all\"";
}

void HloTransfers::import(const Stage &stage, Operation *op) {
  Replacer builder(op);
  if (isRaggedAllToAll(op))
    return builder.giveUp("is a ragged_all_to_all, whose groups the verifier "
                          "does not read");
  std::optional<TransferKind> kind = kindOfHlo(op);
  if (kind == TransferKind::Send || kind == TransferKind::Recv)
    return importMessage(stage, op);
  if (kind)
    return importCollective(stage, op, *kind);
  Numbering numbering = !stage.hasCounts                ? Numbering::Devices
                        : hloName(op) == "partition_id" ? Numbering::Partitions
                                                        : Numbering::Replicas;
  builder.replace(
      arith::IndexCastOp::create(builder, builder.getI32Type(),
                                 builder.position(findGroup(stage, numbering)))
          .getResult());
}

void importHloCommunication(Declarations &declarations,
                            MutableArrayRef<Stage> stages) {
  HloTransfers transfers(declarations, stages);
  for (Stage &stage : stages)
    llvm::erase_if(stage.ops, [&](Operation *op) {
      if (!isHloTransfer(op) && !isDeviceId(op) && !isRaggedAllToAll(op))
        return false;
      transfers.import(stage, op);
      return true;
    });
}

} // namespace dtopt::foreign
