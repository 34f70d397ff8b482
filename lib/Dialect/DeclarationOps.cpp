// What each declaration can check alone. Model::build checks them together.

#include "ModelChecks.h"
#include "Verification.h"
#include "dtopt/Support/Limits.h"

#include <numeric>

using namespace mlir;

namespace dtopt {

static StringAttr findRepeatedName(ArrayAttr names) {
  llvm::SmallDenseSet<Attribute> seen;
  for (Attribute name : names)
    if (!seen.insert(name).second)
      return cast<StringAttr>(name);
  return {};
}

static bool isListOfAtLeast(Attribute value, int64_t low) {
  std::vector<int64_t> list = integersOf(value);
  return !list.empty() && *llvm::min_element(list) >= low;
}

static LogicalResult verifyHasMesh(Operation *op) {
  // Only the first of these ops searches the whole module.
  for (Operation *before = op->getPrevNode(); before;
       before = before->getPrevNode())
    if (isa<MeshOp, GroupOp, ParamOp>(before))
      return success();
  if (!op->getBlock()->getOps<MeshOp>().empty())
    return success();
  return error(op, Rule::BadMesh)
         << "the module has no dtopt.mesh; add one such as dtopt.mesh [dp = 2]";
}

int64_t MeshOp::getWorldSize() { return llvm::product_of(getAxisSizes()); }

int64_t MeshOp::getNodeSize() {
  return integerOf(getRanksPerNode())
      .value_or(std::min<int64_t>(getWorldSize(), 8));
}

std::vector<int64_t> MeshOp::getNodeDevices() {
  std::vector<int64_t> devices = getDevices();
  bool listed = !devices.empty();
  devices.resize(std::min(getNodeSize(), getWorldSize()));
  if (!listed)
    std::iota(devices.begin(), devices.end(), 0);
  return devices;
}

LogicalResult MeshOp::verify() {
  if (failed(verifyDeclaration(*this)))
    return failure();
  if (getAxisNames().size() != getAxisSizes().size())
    return error(*this, Rule::BadMesh) << "each axis needs a name and a size";
  if (std::ssize(getAxisSizes()) > kMaxDimensions)
    return error(*this, Rule::TooLarge)
           << "the mesh has more than " << kMaxDimensions << " axes";
  if (StringAttr name = findRepeatedName(getAxisNames()))
    return error(*this, Rule::BadMesh) << "axis " << name << " is named twice";
  int64_t world = 1;
  for (auto [name, size] : llvm::zip(getAxisNames(), getAxisSizes())) {
    if (size < 1)
      return error(*this, Rule::BadMesh) << "axis " << name << " has size "
                                         << size << "; it needs 1 or more";
    if (llvm::MulOverflow(world, size, world) || world > kMaxRanks)
      return error(*this, Rule::TooLarge)
             << "the mesh has more than " << kMaxRanks << " ranks";
  }
  if (failed(AttributeChecker(*this)
                 .integer("ranks_per_node", 1, kMaxRanks)
                 .check("devices", "a list of device ordinals, 0 or more",
                        [](Attribute list) { return isListOfAtLeast(list, 0); })
                 .result()))
    return failure();
  int64_t listed = std::ssize(getDevices());
  int64_t needed = std::min(getNodeSize(), world);
  if (listed > 0 && listed < needed)
    return error(*this, Rule::BadMesh)
           << "devices lists " << listed << " for the " << needed
           << " ranks of a node; list one for each, or set ranks_per_node";
  return success();
}

// Runs once for the module, after every op has passed its own verifier.
LogicalResult MeshOp::verifySymbolUses(SymbolTableCollection &) {
  return success(
      succeeded(verifyCodeLimits((*this)->getParentOfType<ModuleOp>())) &&
      Model::build(*this) != nullptr);
}

LogicalResult GroupOp::verify() {
  if (failed(verifyDeclaration(*this)))
    return failure();
  if (bool(getAxesAttr()) == bool(getInstancesAttr()) ||
      (getWhereAttr() && !getAxesAttr()))
    return error(*this, Rule::BadGroup)
           << "a group has either axes or lists of ranks";
  if (getAxesAttr()) {
    if (StringAttr name = findRepeatedName(getAxesAttr()))
      return error(*this, Rule::BadGroup)
             << "axis " << name << " is named twice";
    return success();
  }
  if (getInstancesAttr().empty() ||
      llvm::any_of(getInstancesAttr().getAsRange<DenseI64ArrayAttr>(),
                   [](DenseI64ArrayAttr ranks) { return ranks.empty(); }))
    return error(*this, Rule::BadGroup)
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
    return error(*this, Rule::BadColor)
           << "a color needs the group of its replicas: {sync = @group}";
  return AttributeChecker(*this)
      .symbol("sync")
      .symbol("shard")
      .positive("divisor")
      .result();
}

RankedTensorType ParamOp::getTensorType() {
  return cast<RankedTensorType>(getType());
}

FloatType ParamOp::getElementType() {
  return cast<FloatType>(getTensorType().getElementType());
}

FloatType ParamOp::getComputeType() {
  if (getElementType().isF64())
    return getElementType();
  return Float32Type::get(getContext());
}

FloatType ParamOp::getGradientType() {
  TypeAttr type = getGradType();
  return type ? cast<FloatType>(type.getValue()) : getComputeType();
}

bool ParamOp::hasMasterCopy() {
  return getOptimizer() && getMaster() && getElementType() != getComputeType();
}

LogicalResult ParamOp::verify() {
  if (failed(verifyDeclaration(*this)))
    return failure();
  auto type = dyn_cast<RankedTensorType>(getType());
  if (!type || !type.hasStaticShape() || type.getEncoding() ||
      !isStorageFloat(type.getElementType()))
    return error(*this, Rule::BadType)
           << "a parameter is a plain tensor of f16, bf16, f32 or f64 with a "
              "static shape, not "
           << spell(getType());
  if (failed(verifyShapeLimits(*this, type)) ||
      failed(AttributeChecker(*this)
                 .symbol("optimizer")
                 .symbol("color")
                 .symbol("slice_of")
                 .is<RanksAttr>("ranks", "a #dtopt.ranks<...>")
                 .floatType("grad_type")
                 .flag("master")
                 .flag("split_join")
                 .integer("device", 0, INT32_MAX)
                 .result()))
    return failure();

  auto isMatrixDim = [](Attribute dim) {
    return !dim || integerOf(dim) == 0 || integerOf(dim) == 1;
  };
  if (getSplitAttr() && !isListOfAtLeast(getSplitAttr(), 1))
    return error(*this, Rule::BadSplit)
           << "split must be a list of positive sizes, not "
           << spell(getSplitAttr());
  if (!isMatrixDim(getSplitDimAttr()))
    return error(*this, Rule::BadSplit)
           << "split_dim must be 0 (rows) or 1 (columns)";
  if (!getSplitAttr() && (getSplitDim() != 0 || getSplitJoin()))
    return error(*this, Rule::BadSplit)
           << "split_dim and split_join need a split pattern";
  if (!isMatrixDim(getSliceDimAttr()))
    return error(*this, Rule::BadSlice)
           << "slice_dim must be 0 (rows) or 1 (columns)";
  if (getSliceDimAttr() && !getSliceOf())
    return error(*this, Rule::BadSlice) << "slice_dim needs slice_of";
  return success();
}

LogicalResult ParamOp::verifySymbolUses(SymbolTableCollection &) {
  return verifyHasMesh(*this);
}

LogicalResult RankOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyReference<GroupOp>(*this, getGroupAttr(), symbols);
}

LogicalResult BucketOp::verify() {
  if (getParams().empty() || getParams().size() != getOffsets().size())
    return error(*this, Rule::BadPlan)
           << "a bucket needs parameters, each with an offset";
  return verifyDeclaration(*this);
}

} // namespace dtopt
