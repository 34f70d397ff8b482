// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-place-devices pass: checks each rank's device, and marks ops with
// it.

#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PLACEDEVICESPASS
#include "dtopt/Transforms/Passes.h.inc"

static LogicalResult verifyNoSharing(const ModuleInfo &moduleInfo,
                                     ArrayRef<int64_t> devices) {
  MeshOp mesh = moduleInfo.meshOp;
  DenseMap<std::pair<int64_t, uint64_t>, Rank> users;
  for (Rank rank = 0; rank < std::ssize(devices); ++rank)
    if (auto [user, isNew] =
            users.try_emplace({mesh.getNodeOf(rank), devices[rank]}, rank);
        !isNew)
      return error(moduleInfo.meshOp, DiagId::WrongDevice)
             << moduleInfo.describe(user->second) << " and "
             << moduleInfo.describe(rank)
             << " are on one node and both use device " << devices[rank]
             << "; give each rank of a node its own";
  return success();
}

static LogicalResult verifyPins(const ModuleInfo &moduleInfo,
                                ArrayRef<int64_t> devices) {
  DenseSet<std::pair<const RankSet *, int64_t>> checked;
  for (const ParamInfo &param : moduleInfo.params) {
    ParamOp op = param.op;
    std::optional<int64_t> pinned = integerOf(op.getDevice());
    if (!pinned || !checked.insert({param.cohort->holders, *pinned}).second)
      continue;
    for (Rank rank = 0; rank < moduleInfo.mesh.worldSize(); ++rank)
      if (int64_t own = devices[rank % devices.size()];
          own != *pinned &&
          param.cohort->holders->contains(moduleInfo.mesh, rank))
        return error(op, DiagId::WrongDevice)
               << "@" << op.getSymName() << " is on device " << *pinned
               << ", but " << moduleInfo.describe(rank)
               << " holds it and uses device " << own
               << "; drop 'device' and create it on each rank's own";
  }
  return success();
}

static LogicalResult place(const ModuleInfo &moduleInfo, const Target &target) {
  std::vector<int64_t> devices = MeshOp(moduleInfo.meshOp).getNodeDevices();
  if (target.hasExclusiveDevices() &&
      (failed(verifyNoSharing(moduleInfo, devices)) ||
       failed(verifyPins(moduleInfo, devices))))
    return failure();

  auto own =
      DeviceKindAttr::get(moduleInfo.module->getContext(), target.device);
  moduleInfo.module->walk([&](Operation *op) {
    if (isa<ParamOp, ReadOp, CommunicationOpInterface, GradientOpInterface>(op))
      op->setAttr(attr::kDevice, own);
  });
  for (const auto &[name, entries] : moduleInfo.programs)
    for (Entry entry : entries) {
      auto builder = OpBuilder::atBlockBegin(&entry.function.front());
      SelectDeviceOp::create(builder, entry.function.getLoc(), own);
    }
  return success();
}

namespace {

struct PlaceDevices : ModuleInfoPass<impl::PlaceDevicesPassBase<PlaceDevices>> {
  using ModuleInfoPass::ModuleInfoPass;

  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis>();
    const Target *chosen =
        chooseTarget(moduleInfo.module, target, moduleInfo.meshOp->getLoc());
    if (!chosen)
      return failure();
    recordPlannedTarget(moduleInfo.module, nullptr);
    return decideOnce(moduleInfo, attr::kTarget,
                      StringAttr::get(&getContext(), chosen->name),
                      [&] { return place(moduleInfo, *chosen); });
  }
};

} // namespace
} // namespace dtopt
