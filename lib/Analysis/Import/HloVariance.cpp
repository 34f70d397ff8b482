// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds along which axes each value may differ between devices, much as JAX's
// check_vma does. Without that check, out_specs may leave out such an axis.

#include "Hlo.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt::foreign {
namespace {

class Variance {
public:
  explicit Variance(const Stage &stage);

  /// For the results of shard_map that an entry reaches.
  DenseMap<Value, bool> mayDiffer;
  DenseSet<Value> keptShards;

private:
  /// A bit for each digit of a device's number. Meshes share these.
  using Digits = uint64_t;
  using Row = std::vector<Digits>;
  /// Marks what comes from an array that was cut along more than it varies.
  static constexpr Digits kOvercut = Digits{1} << 63;
  /// Those that change with something, and those that it alone decides.
  struct Span {
    Digits touched = 0, covered = 0;
  };

  Span findSpan(int64_t stride, int64_t size) const;
  Span findSpan(const ValueSharding &sharding) const;
  Span findSpan(Operation *transfer);
  Row lookup(ValueRange values) const;
  /// Tells whether any has grown.
  bool add(ValueRange values, const Row &row, Digits more = 0);
  Row visitBody(Region &region, Digits control);
  Row visitCall(FunctionOpInterface callee, const Row &arguments,
                Digits control);
  void visitComputation(Operation *op, Digits control);
  void visit(Operation *op, Digits control);

  const Stage &stage;
  /// Of each digit, and then the number of devices.
  std::vector<int64_t> strides = {1};
  Digits all = 0;
  int depth = 0;
  SymbolTableCollection symbols;
  DenseMap<Value, Digits> varying;
  DenseMap<Attribute, Span> spans;
  std::map<std::tuple<Operation *, Row, Digits>, Row> calls;
};

} // namespace

Variance::Variance(const Stage &stage) : stage(stage) {
  std::set<int64_t> cuts = {stage.partitions};
  for (const auto &[name, axes] : stage.meshes)
    for (int64_t stride = 1; const Axis &axis : llvm::reverse(axes))
      cuts.insert(stride *= axis.size);
  for (int64_t cut : cuts)
    if (cut > strides.back() && cut % strides.back() == 0)
      strides.push_back(cut);
  // One more digit tells the replicas apart.
  all = llvm::maskTrailingOnes<Digits>(strides.size() - (stage.replicas == 1));
  for (FunctionOpInterface function : stage.functions) {
    if (!stage.isGlobal || !function.isPublic())
      continue;
    Row arguments;
    for (unsigned index : llvm::seq(function.getNumArguments()))
      arguments.push_back(function.getArgAttr(index, attr::kUniform) ? 0 : all);
    visitCall(function, arguments, 0);
  }
}

/// Of `device / stride % size`.
Variance::Span Variance::findSpan(int64_t stride, int64_t size) const {
  Span span;
  for (size_t digit = 0; size > 1 && digit + 1 < strides.size(); ++digit) {
    int64_t low = strides[digit], high = strides[digit + 1];
    if (stride % high != 0 && low % (stride * size) != 0)
      span.touched |= Digits{1} << digit;
    if (low % stride == 0 && stride * size % high == 0)
      span.covered |= Digits{1} << digit;
  }
  return span;
}

Variance::Span Variance::findSpan(const ValueSharding &sharding) const {
  const auto *mesh = llvm::find_if(stage.meshes, [&](const auto &one) {
    return one.first == sharding.mesh;
  });
  if (mesh == stage.meshes.end())
    return {sharding.axes.empty() ? 0 : all};
  Span span;
  for (int64_t stride = 1; const Axis &axis : llvm::reverse(mesh->second)) {
    Span own =
        findSpan(stride, sharding.axes.contains(axis.name) ? axis.size : 1);
    span = {span.touched | own.touched, span.covered | own.covered};
    stride *= axis.size;
  }
  return span;
}

Variance::Span Variance::findSpan(Operation *transfer) {
  bool permutes = hloName(transfer) == "collective_permute";
  StringRef name = permutes ? "source_target_pairs" : "replica_groups";
  Attribute written = findAttribute(transfer, name);
  if (auto known = spans.find(written); known != spans.end())
    return known->second;
  Instances lists = readDeviceLists(transfer, name).value_or(Instances());
  Digits crossed = 0;
  int64_t members = 1;
  for (size_t digit = 0; digit + 1 < strides.size(); ++digit) {
    int64_t size = strides[digit + 1] / strides[digit];
    auto digitOf = [&](Rank id) { return id / strides[digit] % size; };
    if (llvm::all_of(lists, [&](const std::vector<Rank> &ids) {
          return llvm::all_equal(llvm::map_range(ids, digitOf));
        }))
      continue;
    crossed |= Digits{1} << digit;
    members *= size;
  }
  int64_t listed = 0;
  for (const std::vector<Rank> &ids : lists)
    listed += std::ssize(ids);
  if (stage.replicas != 1 || (!permutes && listed != stage.partitions))
    return spans[written] = {all};
  return spans[written] = {crossed,
                           std::ssize(lists) * members == listed ? crossed : 0};
}

Variance::Row Variance::lookup(ValueRange values) const {
  Row row;
  for (Value value : values)
    row.push_back(varying.lookup(value));
  return row;
}

/// Where the row is too short, nothing is known.
bool Variance::add(ValueRange values, const Row &row, Digits more) {
  bool hasGrown = false;
  for (auto [index, value] : llvm::enumerate(values)) {
    Digits &own = varying[value];
    Digits grown = own | more | (index < row.size() ? row[index] : all);
    hasGrown |= std::exchange(own, grown) != grown;
  }
  return hasGrown;
}

/// `control` has the digits that decide whether a device comes here.
Variance::Row Variance::visitBody(Region &region, Digits control) {
  constexpr int kMaxDepth = 512;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  if (!region.hasOneBlock() || region.front().empty() || depth > kMaxDepth)
    return {};
  for (Operation &op : region.front())
    visit(&op, control);
  return lookup(region.front().back().getOperands());
}

Variance::Row Variance::visitCall(FunctionOpInterface callee,
                                  const Row &arguments, Digits control) {
  auto [call, isNew] = calls.try_emplace({callee, arguments, control});
  if (isNew && !callee.isExternal()) {
    llvm::SaveAndRestore frame(varying, decltype(varying)());
    add(callee.getArguments(), arguments);
    call->second = visitBody(callee.getFunctionBody(), control);
  }
  return call->second;
}

void Variance::visitComputation(Operation *op, Digits control) {
  Row row = lookup(op->getOperands());
  for (auto [digits, argument, sharding] :
       llvm::zip(row, op->getRegion(0).getArguments(),
                 readShardings(op, "in_shardings"))) {
    Span span = findSpan(sharding);
    if ((digits & kOvercut) != 0 && span.covered == all)
      keptShards.insert(argument);
    digits |= span.touched;
  }
  add(op->getRegion(0).getArguments(), row);
  row = visitBody(op->getRegion(0), control);
  for (auto [digits, sharding] :
       llvm::zip(row, readShardings(op, "out_shardings"))) {
    Digits covered = findSpan(sharding).covered;
    if (covered == all && (digits & all) != all)
      digits |= kOvercut;
    digits &= ~covered;
  }
  add(op->getResults(), row, control);
  for (Value result : op->getResults())
    mayDiffer[result] |= (varying[result] & all) != 0;
}

/// The stride and the size, if the op is an axis_index as JAX lowers it.
static std::optional<std::pair<int64_t, int64_t>> matchAxisIndex(Operation *op,
                                                                 int64_t most) {
  auto takeApart = [&](StringRef name) -> int64_t {
    if (!op || hloName(op) != name || op->getNumOperands() != 2)
      return 0;
    Operation *right = op->getOperand(1).getDefiningOp();
    op = op->getOperand(0).getDefiningOp();
    auto value = dyn_cast_if_present<DenseIntElementsAttr>(
        right && hloName(right) == "constant" ? findAttribute(right, "value")
                                              : nullptr);
    return value && value.size() == 1 && value.getSplatValue<APInt>().ule(most)
               ? static_cast<int64_t>(
                     value.getSplatValue<APInt>().getZExtValue())
               : 0;
  };
  int64_t size = takeApart("remainder"),
          stride = size ? takeApart("divide") : 0;
  if (stride == 0 || !op || hloName(op) != "partition_id")
    return std::nullopt;
  return std::pair(stride, size);
}

void Variance::visit(Operation *op, Digits control) {
  if (isHloComputation(op))
    return visitComputation(op, control);
  StringRef name = hloName(op);
  Row given = lookup(op->getOperands());
  Digits any = 0;
  for (Digits digits : given)
    any |= digits;
  if (name == "case" || name == "if") {
    for (Region &arm : op->getRegions())
      add(op->getResults(), visitBody(arm, control | any), any);
    return;
  }
  if (name == "while" && op->getNumRegions() == 2) {
    Region &test = op->getRegion(0), &body = op->getRegion(1);
    add(test.getArguments(), given);
    for (Digits rounds = control, before = ~rounds;
         add(body.getArguments(), lookup(test.getArguments())) ||
         before != rounds;) {
      Row goesOn = visitBody(test, before = rounds);
      rounds |= goesOn.empty() ? all : goesOn.front();
      add(test.getArguments(), visitBody(body, rounds), rounds);
    }
    add(op->getResults(), lookup(test.getArguments()));
    return;
  }
  if (auto callee = dyn_cast_if_present<FlatSymbolRefAttr>(
          findAttribute(op, name == "composite" ? "decomposition" : "callee")))
    if (auto function =
            symbols.lookupNearestSymbolFrom<FunctionOpInterface>(op, callee)) {
      add(op->getResults(), visitCall(function, given, control));
      return;
    }
  visitUsedValuesDefinedAbove(
      op->getRegions(), [&](OpOperand *use) { any |= varying[use->get()]; });
  if (auto axis = matchAxisIndex(op, stage.partitions))
    any = findSpan(axis->first, axis->second).touched;
  else if (llvm::is_contained(
               {"infeed", "partition_id", "recv", "replica_id", "rng"}, name))
    any = all;
  else if (llvm::is_contained(
               {"all_gather", "all_reduce", "collective_broadcast"}, name))
    any = (any | findSpan(op).touched) & ~findSpan(op).covered;
  else if (isHloTransfer(op))
    any |= findSpan(op).touched;
  add(op->getResults(), Row(op->getNumResults(), any));
}

void findVariance(Stage &stage) {
  Variance variance(stage);
  for (auto [result, mayDiffer] : variance.mayDiffer)
    if (!mayDiffer)
      stage.agreedArrays.insert(result);
  stage.keptShards = std::move(variance.keptShards);
}

} // namespace dtopt::foreign
