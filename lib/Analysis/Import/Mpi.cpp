// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Restates upstream's mpi dialect. A communicator becomes a group.

#include "Importers.h"

#include "Folding.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/DLTI/DLTI.h"
#include "mlir/Dialect/MPI/IR/MPI.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt::foreign {
namespace {

class MpiImporter {
public:
  MpiImporter(Declarations &declarations, ArrayRef<Operation *> ops);
  void run();

private:
  /// Null if it is not known.
  FlatSymbolRefAttr findGroup(Value communicator);
  FlatSymbolRefAttr resolve(Value communicator);
  FlatSymbolRefAttr resolveArgument(BlockArgument argument);
  FlatSymbolRefAttr split(mpi::CommSplitOp op);
  Attribute evaluate(Value value, Rank rank, DenseMap<Value, Attribute> &known,
                     int depth);
  void import(Operation *op, FlatSymbolRefAttr group);

  Declarations &declarations;
  ArrayRef<Operation *> ops;
  FlatSymbolRefAttr world;
  /// Whether one comm_split may match another, and make groups neither has.
  bool maySplitsCross = false;
  DenseMap<Value, FlatSymbolRefAttr> groups;
  DenseMap<Attribute, SmallVector<CallOpInterface>> callsOf;
};

} // namespace

/// The ops that one color or key may be computed by, on top of each other.
constexpr int kMaxFoldDepth = 256;

static Value communicatorOf(Operation *op) {
  auto found = llvm::find_if(op->getOperands(), [](Value operand) {
    return isa<mpi::CommType>(operand.getType());
  });
  return found == op->operand_end() ? Value() : *found;
}

/// Whether all ranks run the op equally often, and at one point of their entry.
static bool isRunInStep(Operation *op) {
  auto isAgreed = [](Value bound) {
    while (auto cast = bound.getDefiningOp<arith::IndexCastOp>())
      bound = cast.getIn();
    auto argument = dyn_cast<BlockArgument>(bound);
    if (!argument)
      return getConstantIntValue(bound).has_value();
    auto function =
        dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
    return function && argument.getOwner()->isEntryBlock() &&
           function.getArgAttr(argument.getArgNumber(), attr::kUniform);
  };
  for (; auto loop = dyn_cast<scf::ForOp>(op->getParentOp()); op = loop)
    if (!llvm::all_of(
            loop.getOperands().take_front(loop.getNumControlOperands()),
            isAgreed))
      return false;
  auto ranks = op->getParentOp()->getAttrOfType<RanksAttr>(attr::kRanks);
  return ranks && ranks.getAxes().empty() && op->getBlock()->isEntryBlock();
}

MpiImporter::MpiImporter(Declarations &declarations, ArrayRef<Operation *> ops)
    : declarations(declarations), ops(ops),
      world(declarations.communicator("comm_world")) {
  auto splits = llvm::filter_to_vector(ops, llvm::IsaPred<mpi::CommSplitOp>);
  maySplitsCross = splits.size() > 1 && !llvm::all_of(splits, isRunInStep);
  declarations.module.walk([&](CallOpInterface call) {
    if (auto name = dyn_cast<SymbolRefAttr>(call.getCallableForCallee()))
      callsOf[name.getLeafReference()].push_back(call);
  });
}

FlatSymbolRefAttr MpiImporter::findGroup(Value communicator) {
  // While it is null, it also ends a recursion.
  if (auto [known, isNew] = groups.try_emplace(communicator); !isNew)
    return known->second;
  FlatSymbolRefAttr group = resolve(communicator);
  return groups[communicator] = group;
}

FlatSymbolRefAttr MpiImporter::resolve(Value communicator) {
  if (auto argument = dyn_cast<BlockArgument>(communicator))
    return resolveArgument(argument);
  if (auto op = communicator.getDefiningOp<mpi::CommSplitOp>())
    return split(op);
  return communicator.getDefiningOp<mpi::CommWorldOp>() ? world : nullptr;
}

FlatSymbolRefAttr MpiImporter::resolveArgument(BlockArgument argument) {
  auto function =
      dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  if (!function || !argument.getOwner()->isEntryBlock())
    return {};
  // A module that knows only the communicator that it is given is its own job.
  if (function->hasAttr(attr::kRanks))
    return llvm::none_of(ops, llvm::IsaPred<mpi::CommWorldOp>) &&
                   llvm::count(function.getArgumentTypes(),
                               argument.getType()) == 1
               ? world
               : nullptr;
  auto given = llvm::map_to_vector(
      callsOf.lookup(function.getNameAttr()), [&](CallOpInterface call) {
        return findGroup(call.getArgOperands()[argument.getArgNumber()]);
      });
  return !given.empty() && llvm::all_equal(given) ? given.front() : nullptr;
}

/// Null unless it follows from constants and the rank.
Attribute MpiImporter::evaluate(Value value, Rank rank,
                                DenseMap<Value, Attribute> &known, int depth) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getNumRegions() > 0 || depth > kMaxFoldDepth)
    return {};
  if (auto found = known.find(value); found != known.end())
    return found->second;
  if (isa<RankOp, mpi::CommRankOp, mpi::CommSizeOp>(op)) {
    auto own = dyn_cast<RankOp>(op);
    FlatSymbolRefAttr group =
        own ? own.getGroupAttr() : findGroup(communicatorOf(op));
    const Group *layout = group ? declarations.findLayout(group) : nullptr;
    if (!layout || !layout->contains(rank) || !value.getType().isIntOrIndex())
      return {};
    return IntegerAttr::get(value.getType(),
                            isa<mpi::CommSizeOp>(op)
                                ? layout->size(rank)
                                : layout->position(rank).value_or(0));
  }
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return evaluate(operand, rank, known, depth + 1);
  });
  return known[value] =
             isDeterministic(op) && !isUndefinedFor(op, operands)
                 ? foldExactly(op, operands,
                               cast<OpResult>(value).getResultNumber())
                 : Attribute();
}

FlatSymbolRefAttr MpiImporter::split(mpi::CommSplitOp op) {
  if (maySplitsCross)
    return {};
  FlatSymbolRefAttr parent = findGroup(op.getComm());
  if (!parent)
    return {};
  const Group &layout = *declarations.findLayout(parent);
  // By the old instance and the color: keys, old positions and ranks.
  std::map<std::pair<Rank, int64_t>, std::set<std::array<int64_t, 3>>> members;
  for (Rank rank : llvm::seq(declarations.getMesh().worldSize())) {
    std::optional<int64_t> position = layout.position(rank);
    if (!position)
      continue;
    DenseMap<Value, Attribute> known;
    std::optional<int64_t> color = integerOf(
                               evaluate(op.getColor(), rank, known, 0)),
                           key =
                               integerOf(evaluate(op.getKey(), rank, known, 0));
    if (!color || !key)
      return {};
    // MPI_UNDEFINED is negative in every library.
    if (*color >= 0)
      members[{layout.leader(rank), *color}].insert({*key, *position, rank});
  }
  Instances instances;
  for (const auto &[color, sorted] : members) {
    std::vector<Rank> &instance = instances.emplace_back();
    for (const auto &[key, position, rank] : sorted)
      instance.push_back(rank);
  }
  return instances.empty() ? nullptr
                           : declarations.communicator("comm_split", instances);
}

/// MPI knows a buffer's count, and not its shape.
static RankedTensorType flatten(Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  return RankedTensorType::get(type.hasStaticShape() ? type.getNumElements()
                                                     : ShapedType::kDynamic,
                               type.getElementType());
}

static Value readFlat(Replacer &builder, Value buffer) {
  return builder.cast(bufferization::ToTensorOp::create(
                          builder, asTensor(buffer.getType()), buffer),
                      flatten(buffer));
}

static void writeFlat(Replacer &builder, Value buffer, Value tensor) {
  bufferization::MaterializeInDestinationOp::create(
      builder, Type(), builder.cast(tensor, asTensor(buffer.getType())), buffer,
      /*restrict=*/false, /*writable=*/true);
}

/// A send or a receive, blocking or not. Their operands are in one order.
static void importMessage(Operation *op, FlatSymbolRefAttr group) {
  Replacer builder(op);
  Value buffer = op->getOperand(0);
  bool sends = isa<mpi::SendOp, mpi::ISendOp>(op);
  TransferFields fields{.kind = sends ? TransferKind::Send : TransferKind::Recv,
                        .group = group,
                        .input = sends ? readFlat(builder, buffer) : Value(),
                        .result = sends ? nullptr : flatten(buffer),
                        .peer = arith::IndexCastOp::create(
                            builder, builder.getIndexType(), op->getOperand(2)),
                        .tag = op->getOperand(1)};
  if (!sends)
    writeFlat(builder, buffer,
              LocalOp::create(builder, fields.result, FlatSymbolRefAttr()));
  if (isa<mpi::SendOp, mpi::RecvOp>(op)) {
    builder.transfer(fields);
    return builder.replace();
  }
  auto start = StartOp::create(builder, FutureType::get(op->getContext(), {}),
                               StringAttr());
  builder.createBlock(&start.getBatch());
  builder.transfer(fields);
  YieldOp::create(builder);
  SmallVector<Value> results(op->getNumResults());
  results.back() = start;
  builder.replace(results);
}

void MpiImporter::import(Operation *any, FlatSymbolRefAttr group) {
  Replacer builder(any);
  auto replaceLast = [&](Value number) {
    SmallVector<Value> results(any->getNumResults());
    results.back() =
        arith::IndexCastOp::create(builder, builder.getI32Type(), number);
    builder.replace(results);
  };
  TypeSwitch<Operation *>(any)
      .Case([&](mpi::CommRankOp) { replaceLast(builder.position(group)); })
      .Case([&](mpi::CommSizeOp) {
        if (auto size = declarations.findLayout(group)->commonSize())
          replaceLast(builder.index(*size));
      })
      .Case<mpi::SendOp, mpi::ISendOp, mpi::RecvOp, mpi::IRecvOp>(
          [&](Operation *op) { importMessage(op, group); })
      .Case<mpi::Barrier, mpi::CommSplitOp>([&](Operation *) {
        builder.transfer({.kind = TransferKind::Barrier, .group = group});
        builder.replace();
      })
      .Case([&](mpi::AllReduceOp op) {
        writeFlat(
            builder, op.getRecvbuf(),
            builder.transfer({.kind = TransferKind::AllReduce,
                              .group = group,
                              .input = readFlat(builder, op.getSendbuf()),
                              .result = flatten(op.getRecvbuf()),
                              .variant = stringifyEnum(op.getOp()).str()}));
        builder.replace();
      });
}

void MpiImporter::run() {
  // Before any op that a color is computed from is replaced.
  auto found = llvm::map_to_vector(ops, [&](Operation *op) {
    Value communicator = communicatorOf(op);
    return communicator ? findGroup(communicator) : FlatSymbolRefAttr();
  });
  for (auto [op, group] : llvm::zip(ops, found)) {
    Replacer builder(op);
    if (isa<mpi::Wait>(op)) {
      WaitOp::create(builder, TypeRange(),
                     builder.cast(op->getOperand(0),
                                  FutureType::get(op->getContext(), {})),
                     StringAttr());
      builder.replace();
    } else if (group) {
      import(op, group);
    } else if (communicatorOf(op) &&
               !isa<mpi::CommRankOp, mpi::CommSizeOp>(op)) {
      builder.giveUp(
          "has a communicator whose members are not known; take it "
          "from comm_world, or from a comm_split that all ranks "
          "run in step, and whose color and key follow from the rank");
    }
  }
}

/// As upstream's folders find it, or else room for each peer that is named.
static int64_t findWorldSize(Declarations &declarations,
                             ArrayRef<Operation *> ops) {
  FailureOr<Attribute> stated =
      dlti::query(ops.front(), {"MPI:comm_world_size"}, /*emitError=*/false);
  if (std::optional<int64_t> size = integerOf(stated.value_or(nullptr)))
    return *size;
  int64_t least = 2;
  for (Operation *op : ops)
    if (isa<mpi::SendOp, mpi::ISendOp, mpi::RecvOp, mpi::IRecvOp>(op))
      least = std::max(least,
                       getConstantIntValue(op->getOperand(2)).value_or(0) + 1);
  return declarations.chooseSize(least);
}

void importMpi(Declarations &declarations) {
  SmallVector<Operation *> ops;
  declarations.module.walk([&](Operation *op) {
    if (isa_and_present<mpi::MPIDialect>(op->getDialect()))
      ops.push_back(op);
  });
  if (ops.empty())
    return;
  declarations.offerMesh({{"rank", findWorldSize(declarations, ops)}},
                         ops.front()->getLoc());
  if (declarations.hasMesh())
    MpiImporter(declarations, ops).run();
}

} // namespace dtopt::foreign
