// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What each declaration can check alone. ModuleInfo::build checks them
// together.

#include "ModuleChecks.h"
#include "Verification.h"
#include "dtopt/Support/Limits.h"

#include <numeric>
#include <set>

using namespace mlir;

namespace dtopt {

static StringAttr findRepeatedName(ArrayAttr names) {
  llvm::SmallDenseSet<Attribute> seen;
  for (Attribute name : names)
    if (!seen.insert(name).second)
      return cast<StringAttr>(name);
  return {};
}

static LogicalResult verifyHasMesh(Operation *op) {
  // Only the first of these ops searches the whole module.
  for (Operation *before = op->getPrevNode(); before;
       before = before->getPrevNode())
    if (isa<MeshOp, GroupOp, ParamOp>(before))
      return success();
  if (!op->getBlock()->getOps<MeshOp>().empty())
    return success();
  return error(op, DiagId::BadMesh)
         << "the module has no dtopt.mesh; add one such as dtopt.mesh [dp = 2]";
}

int64_t MeshOp::getWorldSize() { return llvm::product_of(getAxisSizes()); }

/// For each rank, how many earlier ones are on its node.
static std::vector<int64_t> findPlaces(std::vector<int64_t> nodes) {
  std::vector<int64_t> counts(nodes.size());
  for (int64_t &node : nodes)
    node = counts[node]++;
  return nodes;
}

int64_t MeshOp::getNodeSize() {
  if (getNodesAttr())
    return std::ranges::max(findPlaces(getNodes())) + 1;
  return integerOf(getRanksPerNode())
      .value_or(std::min<int64_t>(getWorldSize(), 8));
}

int64_t MeshOp::getNodeOf(int64_t rank) {
  Attribute nodes = getNodesAttr();
  if (auto dense = dyn_cast_if_present<DenseI64ArrayAttr>(nodes))
    return dense[rank];
  return nodes ? *integerOf(cast<ArrayAttr>(nodes)[rank])
               : rank / getNodeSize();
}

std::vector<int64_t> MeshOp::getNodeDevices() {
  std::vector<int64_t> ordinals = findPlaces(getNodes());
  if (ordinals.empty()) {
    ordinals.resize(std::min(getNodeSize(), getWorldSize()));
    std::iota(ordinals.begin(), ordinals.end(), 0);
  }
  if (std::vector<int64_t> listed = getDevices(); !listed.empty())
    for (int64_t &ordinal : ordinals)
      ordinal = listed[ordinal];
  return ordinals;
}

LogicalResult MeshOp::verify() {
  if (failed(verifyDeclaration(*this)))
    return failure();
  if (getAxisNames().size() != getAxisSizes().size())
    return error(*this, DiagId::BadMesh) << "each axis needs a name and a size";
  if (std::ssize(getAxisSizes()) > kMaxDimensions)
    return error(*this, DiagId::TooLarge)
           << "the mesh has more than " << kMaxDimensions << " axes";
  if (StringAttr name = findRepeatedName(getAxisNames()))
    return error(*this, DiagId::BadMesh)
           << "axis " << name << " is named twice";
  int64_t world = 1;
  for (auto [name, size] : llvm::zip(getAxisNames(), getAxisSizes())) {
    if (size < 1)
      return error(*this, DiagId::BadMesh) << "axis " << name << " has size "
                                           << size << "; it needs 1 or more";
    if (llvm::MulOverflow(world, size, world) || world > kMaxRanks)
      return error(*this, DiagId::TooLarge)
             << "the mesh has more than " << kMaxRanks << " ranks";
  }
  if (std::vector<int64_t> nodes = getNodes();
      !nodes.empty() &&
      (std::ssize(nodes) != world || std::ranges::max(nodes) >= world))
    return error(*this, DiagId::BadAttribute)
           << "nodes must be a list of each rank's node, from 0 to "
           << world - 1 << ", not " << printToString(getNodesAttr());
  if (getNodesAttr() && getRanksPerNodeAttr())
    return error(*this, DiagId::BadMesh)
           << "give either nodes or ranks_per_node, not both";
  int64_t listed = std::ssize(getDevices());
  int64_t needed = std::min(getNodeSize(), world);
  if (listed > 0 && listed < needed)
    return error(*this, DiagId::BadMesh)
           << "devices lists " << listed << " for the " << needed
           << " ranks of a node; list one for each, or set ranks_per_node";
  return success();
}

// Runs once for the module, after every op has passed its own verifier.
LogicalResult MeshOp::verifySymbolUses(SymbolTableCollection &) {
  return success(
      succeeded(verifyCodeLimits((*this)->getParentOfType<ModuleOp>())) &&
      ModuleInfo::build(*this) != nullptr);
}

LogicalResult GroupOp::verify() {
  if (failed(verifyDeclaration(*this)))
    return failure();
  if (bool(getAxesAttr()) == bool(getInstancesAttr()) ||
      (getWhereAttr() && !getAxesAttr()))
    return error(*this, DiagId::BadGroup)
           << "a group has either axes or lists of ranks";
  if (getAxesAttr()) {
    if (StringAttr name = findRepeatedName(getAxesAttr()))
      return error(*this, DiagId::BadGroup)
             << "axis " << name << " is named twice";
    return success();
  }
  if (getInstancesAttr().empty() ||
      llvm::any_of(getInstancesAttr().getAsRange<DenseI64ArrayAttr>(),
                   [](DenseI64ArrayAttr ranks) { return ranks.empty(); }))
    return error(*this, DiagId::BadGroup)
           << "a group needs an instance, and each instance a rank";
  return success();
}

LogicalResult GroupOp::verifySymbolUses(SymbolTableCollection &) {
  return verifyHasMesh(*this);
}

LogicalResult ColorOp::verify() {
  if (failed(verifyDeclaration(*this)))
    return failure();
  if (!getSyncAttr())
    return error(*this, DiagId::BadColor)
           << "a color needs the group of its replicas: {sync = @group}";
  if (getReduced() && getDivisor())
    return error(*this, DiagId::BadColor)
           << "gradients that arrive reduced are not summed, so they have no "
              "'divisor'; use dtopt.scale_grads to scale them";
  if ((getHostStorage() || getHostGradients()) && !getReduced())
    return error(*this, DiagId::BadColor)
           << "gradients in the host's storage are not summed; give the color "
              "reduced = true, and sum them in the host";
  return success();
}

RankedTensorType ParamOp::getTensorType() {
  return cast<RankedTensorType>(getType());
}

Type ParamOp::getElementType() { return getTensorType().getElementType(); }

FloatType ParamOp::getComputeType() {
  if (getElementType().isF64())
    return Float64Type::get(getContext());
  return Float32Type::get(getContext());
}

FloatType ParamOp::getGradientType() {
  TypeAttr type = getGradType();
  return type ? cast<FloatType>(type.getValue()) : getComputeType();
}

bool ParamOp::hasMasterCopy() {
  return getOptimizer() && getMaster() && getElementType() != getComputeType();
}

bool ParamOp::isStack() { return getStack() && getTensorType().getRank() == 3; }

ParamStorage ParamOp::getStorage() {
  ParamStorage storage{getElementType(), getGradientType(), getComputeType()};
  if (!getOptimizer())
    return storage;
  if (TypeAttr type = getStateType())
    storage.state = cast<FloatType>(type.getValue());
  // A bf16 is the upper half of an f32.
  if (hasMasterCopy())
    storage.master = storage.roundsStochastically() && storage.element.isBF16()
                         ? Type(IntegerType::get(getContext(), 16))
                         : getComputeType();
  storage.isRescaled = getRescale() > 0;
  storage.gaps = storage.roundsStochastically() && getSliceOf() ? 1 : 0;
  if (storage.needsPlaces() && getShardedOver()) {
    std::vector<int64_t> dims = getShardDims();
    std::erase(dims, 0);
    storage.gaps = std::ssize(std::set(dims.begin(), dims.end()));
    storage.rescalesWhole = storage.isRescaled;
  }
  return storage;
}

static LogicalResult verifyRescale(ParamOp op) {
  ArrayRef<int64_t> shape = op.getTensorType().getShape();
  int64_t count = op.getRescale(), dim = op.getRescaleDim();
  if (count == 0 && op.getRescaleDimAttr())
    return error(op, DiagId::BadAttribute) << "rescale_dim needs rescale";
  if (count > 0 && (dim >= std::ssize(shape) || shape[dim] % count != 0))
    return error(op, DiagId::BadAttribute)
           << "dimension " << dim << " of a " << printToString(op.getType())
           << " does not divide into the " << count << " blocks of rescale";
  return success();
}

static LogicalResult verifyShardDims(ParamOp op) {
  if (!op.getShardedOver()) {
    if (op.getShardDimsAttr() || op.getShardCountsAttr())
      return error(op, DiagId::BadShard)
             << "shard_dims and shard_counts need sharded_over";
    return success();
  }
  if (op.getSliceOf())
    return error(op, DiagId::BadShard)
           << "give either sharded_over with the whole shape, or slice_of with "
              "that of a slice";
  std::vector<int64_t> dims = op.getShardDims();
  if (dims.empty() || std::ssize(dims) > kMaxDimensions ||
      std::ranges::max(dims) >= op.getTensorType().getRank())
    return error(op, DiagId::BadShard)
           << "shard_dims must list the dimensions of "
           << printToString(op.getType()) << " to cut, as in shard_dims = [0]";
  if (op.getShardCountsAttr() && op.getShardCounts().size() != dims.size())
    return error(op, DiagId::BadShard)
           << "shard_counts needs an entry for each of shard_dims";
  if (op.getStorage().gaps > kMaxGaps)
    return error(op, DiagId::BadShard)
           << "with state_type = bf16 or rescale, at most " << kMaxGaps
           << " dimensions besides the first can be cut";
  return success();
}

LogicalResult ParamOp::verify() {
  if (failed(verifyDeclaration(*this)))
    return failure();
  auto type = dyn_cast<RankedTensorType>(getType());
  if (!type || !type.hasStaticShape() || type.getEncoding() ||
      !isPlainElement(type.getElementType()))
    return error(*this, DiagId::BadType)
           << "a parameter is a plain tensor with a static shape, not "
           << printToString(getType()) << "; its elements may be "
           << kPlainElements;
  if (getOptimizer() && !isStorageFloat(type.getElementType()))
    return error(*this, DiagId::BadType)
           << "a parameter of " << printToString(type.getElementType())
           << " cannot be trained; make it f16, bf16, f32 or f64, or freeze it "
              "by leaving out its optimizer";
  if (failed(verifyShapeLimits(*this, type)))
    return failure();
  if (!getSplitAttr() && (getSplitDim() != 0 || getSplitJoin()))
    return error(*this, DiagId::BadSplit)
           << "split_dim and split_join need a split pattern";
  if (getSliceDimAttr() && !getSliceOf())
    return error(*this, DiagId::BadSlice) << "slice_dim needs slice_of";
  if (TypeAttr state = getStateType(); state && !state.getValue().isBF16() &&
                                       state.getValue() != getComputeType())
    return error(*this, DiagId::BadType)
           << "state_type is bf16 or the compute type, "
           << printToString(getComputeType()) << ", not "
           << printToString(state);
  return success(succeeded(verifyRescale(*this)) &&
                 succeeded(verifyShardDims(*this)));
}

LogicalResult ParamOp::verifySymbolUses(SymbolTableCollection &) {
  return verifyHasMesh(*this);
}

LogicalResult RankOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyReference<GroupOp>(*this, getGroupAttr(), symbols);
}

LogicalResult BucketOp::verify() {
  if (getParams().empty() || getParams().size() != getOffsets().size())
    return error(*this, DiagId::BadPlan)
           << "a bucket needs parameters, each with an offset";
  return verifyDeclaration(*this);
}

} // namespace dtopt
