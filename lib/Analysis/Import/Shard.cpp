// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Restates upstream's shard dialect. A grid numbers the ranks as a mesh does.

#include "Importers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace dtopt::foreign {
namespace {

/// A grid whose sizes are known, and that has all ranks of the mesh.
class Grid {
public:
  Grid(Declarations &declarations, std::vector<int64_t> sizes)
      : declarations(declarations), mesh(std::move(sizes)) {}

  void import(Operation *op);

private:
  std::vector<int64_t> orAll(ArrayRef<shard::GridAxis> axes) const;
  FlatSymbolRefAttr along(const std::vector<int64_t> &axes);
  /// Null if the op lacks a dynamic digit, which upstream does not check.
  Value linearize(Replacer &builder, ArrayRef<shard::GridAxis> axes,
                  ArrayRef<int64_t> fixed, ValueRange dynamic) const;
  template <typename Op>
  void importCollective(Op op, TransferKind kind, const std::string &variant);
  void importHalo(shard::UpdateHaloOp op);

  Declarations &declarations;
  Mesh mesh;
  std::map<std::vector<int64_t>, FlatSymbolRefAttr> groups;
};

} // namespace

std::vector<int64_t> Grid::orAll(ArrayRef<shard::GridAxis> axes) const {
  auto all = llvm::seq(static_cast<int64_t>(mesh.axisCount()));
  return axes.empty() ? std::vector<int64_t>(all.begin(), all.end())
                      : std::vector<int64_t>(axes.begin(), axes.end());
}

FlatSymbolRefAttr Grid::along(const std::vector<int64_t> &axes) {
  FlatSymbolRefAttr &group = groups[axes];
  if (group)
    return group;
  Group layout = Group::alongAxes(mesh, axes, RankSet::all(mesh));
  Instances instances;
  for (Rank rank : llvm::seq(mesh.worldSize()))
    if (layout.leader(rank) == rank)
      instances.push_back(layout.members(rank));
  return group = declarations.listed(instances);
}

Value Grid::linearize(Replacer &builder, ArrayRef<shard::GridAxis> axes,
                      ArrayRef<int64_t> fixed, ValueRange dynamic) const {
  if (llvm::count_if(fixed, ShapedType::isDynamic) != std::ssize(dynamic))
    return {};
  Value position = builder.index(0);
  for (auto [axis, digit] :
       llvm::zip(axes, getMixedValues(fixed, dynamic, builder.getContext()))) {
    std::optional<int64_t> known = getConstantIntValue(digit);
    position = arith::AddIOp::create(
        builder,
        arith::MulIOp::create(builder, position,
                              builder.index(mesh.axisSize(axis))),
        known ? builder.index(*known) : cast<Value>(digit));
  }
  return position;
}

/// The transfer of `input`, which is a tensor or a memref.
static void replaceByTransfer(Operation *op, Replacer &builder,
                              TransferFields fields) {
  Type type = op->getResult(0).getType();
  if (fields.input && isa<MemRefType>(fields.input.getType()))
    fields.input = bufferization::ToTensorOp::create(
        builder, asTensor(fields.input.getType()), fields.input);
  fields.result = asTensor(type);
  Value result = builder.transfer(fields);
  builder.replace(isa<MemRefType>(type)
                      ? bufferization::ToBufferOp::create(builder, type, result)
                      : result);
}

template <typename Op>
void Grid::importCollective(Op op, TransferKind kind,
                            const std::string &variant) {
  Replacer builder(op);
  ArrayRef<shard::GridAxis> axes = op.getGridAxes();
  TransferFields fields{.kind = kind,
                        .group = along({axes.begin(), axes.end()}),
                        .input = op.getInput(),
                        .variant = variant};
  if constexpr (requires { op.getRoot(); })
    fields.peer = linearize(builder, axes, op.getRoot(), op.getRootDynamic());
  if constexpr (std::is_same_v<Op, shard::SendOp>)
    fields.peer = linearize(builder, axes, op.getDestination(),
                            op.getDestinationDynamic());
  if constexpr (std::is_same_v<Op, shard::RecvOp>) {
    if (!op.getSource())
      return builder.giveUp("takes a message from any rank; give it a source");
    fields.peer =
        linearize(builder, axes, *op.getSource(), op.getSourceDynamic());
    fields.input = nullptr;
  }
  if (!fields.peer &&
      llvm::is_contained({TransferKind::Broadcast, TransferKind::Reduce,
                          TransferKind::Send, TransferKind::Recv},
                         kind))
    return builder.giveUp(
        "must name its root or peer by one number for each axis");
  replaceByTransfer(op, builder, std::move(fields));
}

/// Each member waits for its neighbours, and through them for all.
void Grid::importHalo(shard::UpdateHaloOp op) {
  std::vector<int64_t> axes;
  for (shard::GridAxesAttr ofDimension : op.getSplitAxes())
    llvm::append_range(axes, ofDimension.asArrayRef());
  Replacer builder(op);
  if (DenseSet<int64_t>(llvm::from_range, axes).size() != axes.size() ||
      llvm::any_of(axes, [&](int64_t axis) {
        return axis < 0 || static_cast<size_t>(axis) >= mesh.axisCount();
      }))
    return builder.giveUp("must name axes of its grid, and each only once");
  std::string variant = "with halos of";
  for (int64_t size : op.getStaticHaloSizes())
    variant += ShapedType::isDynamic(size) ? " ?" : " " + std::to_string(size);
  Value buffer = op.getDestination();
  if (isa<MemRefType>(buffer.getType()))
    bufferization::MaterializeInDestinationOp::create(
        builder, Type(),
        LocalOp::create(builder, asTensor(buffer.getType()),
                        FlatSymbolRefAttr()),
        buffer, /*restrict=*/false, /*writable=*/true);
  replaceByTransfer(op, builder,
                    {.kind = TransferKind::AllToAll,
                     .group = along(axes),
                     .input = buffer,
                     .variant = variant});
}

void Grid::import(Operation *any) {
  using enum TransferKind;
  using llvm::formatv;
  Replacer builder(any);
  auto dimension = [](const APInt &number) {
    return formatv("along dimension {0}", number.getSExtValue()).str();
  };
  auto reduction = [](auto op) {
    return stringifyEnum(op.getReduction()).str();
  };
  TypeSwitch<Operation *>(any)
      .Case([&](shard::ProcessLinearIndexOp) {
        builder.replace(builder.position(along(orAll({}))));
      })
      .Case([&](shard::ProcessMultiIndexOp op) {
        builder.replace(
            llvm::map_to_vector(orAll(op.getAxes()), [&](int64_t a) {
              return builder.position(along({a}));
            }));
      })
      .Case([&](shard::GridShapeOp op) {
        builder.replace(
            llvm::map_to_vector(orAll(op.getAxes()), [&](int64_t a) {
              return builder.index(mesh.axisSize(a));
            }));
      })
      .Case([&](shard::AllReduceOp op) {
        importCollective(op, AllReduce, reduction(op));
      })
      .Case([&](shard::ReduceOp op) {
        importCollective(op, Reduce, reduction(op));
      })
      .Case([&](shard::ReduceScatterOp op) {
        importCollective(op, ReduceScatter,
                         reduction(op) + " " + dimension(op.getScatterAxis()));
      })
      .Case([&](shard::AllGatherOp op) {
        importCollective(op, AllGather, dimension(op.getGatherAxis()));
      })
      .Case([&](shard::GatherOp op) {
        importCollective(op, Reduce, dimension(op.getGatherAxis()));
      })
      .Case([&](shard::ScatterOp op) {
        importCollective(op, Reduce, dimension(op.getScatterAxis()));
      })
      .Case([&](shard::AllToAllOp op) {
        importCollective(op, AllToAll,
                         formatv("from dimension {0} to {1}",
                                 op.getSplitAxis().getSExtValue(),
                                 op.getConcatAxis().getSExtValue()));
      })
      .Case([&](shard::ShiftOp op) {
        importCollective(op, AllToAll,
                         formatv("by {0} along axis {1}{2}",
                                 op.getOffsetAttr().getInt(),
                                 op.getShiftAxis().getSExtValue(),
                                 op.getRotate() ? ", rotating" : ""));
      })
      .Case([&](shard::BroadcastOp op) { importCollective(op, Broadcast, ""); })
      .Case([&](shard::SendOp op) { importCollective(op, Send, ""); })
      .Case([&](shard::RecvOp op) { importCollective(op, Recv, ""); })
      .Case([&](shard::UpdateHaloOp op) { importHalo(op); });
}

/// Dynamic sizes are the mesh's if it has the grid's form. Otherwise the first
/// takes the ranks that the others leave, and any others are 2.
static std::vector<Axis> findAxes(Declarations &declarations,
                                  shard::GridOp grid) {
  std::vector<Axis> axes;
  const Mesh &mesh = declarations.getMesh();
  for (auto [index, size] : llvm::enumerate(grid.getShape()))
    axes.push_back({"axis" + std::to_string(index),
                    ShapedType::isStatic(size) ? size
                    : mesh.axisCount() == grid.getShape().size()
                        ? mesh.axisSize(index)
                        : 2});
  const int64_t *open = llvm::find_if(grid.getShape(), ShapedType::isDynamic);
  std::optional<int64_t> count = countRanks(axes);
  if (open != grid.getShape().end() && count) {
    int64_t &size = axes[open - grid.getShape().begin()].size;
    size = declarations.chooseSize(*count) / (*count / size);
  }
  return axes;
}

void importShard(Declarations &declarations) {
  std::map<const void *, Grid> grids;
  for (auto grid :
       llvm::to_vector(declarations.module.getOps<shard::GridOp>())) {
    std::vector<Axis> axes = findAxes(declarations, grid);
    declarations.offerMesh(axes, grid.getLoc());
    if (!declarations.hasMesh() ||
        countRanks(axes) != declarations.getMesh().worldSize())
      continue;
    auto sizes = llvm::map_range(axes, std::mem_fn(&Axis::size));
    grids.try_emplace(FlatSymbolRefAttr::get(grid).getAsOpaquePointer(),
                      declarations,
                      std::vector<int64_t>(sizes.begin(), sizes.end()));
  }
  // The ops on another grid stay, and are unproven.
  declarations.module.walk([&](Operation *op) {
    if (!isa_and_present<shard::ShardDialect>(op->getDialect()))
      return;
    if (auto grid = grids.find(op->getAttr("grid").getAsOpaquePointer());
        grid != grids.end())
      grid->second.import(op);
  });
}

} // namespace dtopt::foreign
