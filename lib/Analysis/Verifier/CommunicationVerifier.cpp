// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Verifies each program with a queue for each group, and then with one queue.

#include "dtopt/Analysis/CommunicationVerifier.h"

#include "Evidence.h"
#include "ForeignCommunication.h"
#include "Import/ImportedModule.h"
#include "ProgramVerifier.h"
#include "llvm/Support/Debug.h"

#define DEBUG_TYPE "dtopt-verifier"

using namespace mlir;
using llvm::formatv;

namespace dtopt {

constexpr size_t kMaxTracedRanks = size_t{1} << 21;

VerifierInput::VerifierInput(const ModuleInfo &moduleInfo)
    : module(moduleInfo.module), moduleInfo(&moduleInfo) {}

/// Gives the faults that the programs have in a single queue. It may be told
/// how to split batches, and where to note what it sees.
using SerialCheck =
    function_ref<std::vector<Finding>(const Launches *, Observations *)>;

/// Seeks an order for the ops of each batch, unless `launches` is null.
static std::vector<Finding> findLaunchOrderFaults(const ModuleInfo &moduleInfo,
                                                  SerialCheck check,
                                                  Launches *launches) {
  auto blame = [](std::vector<Finding> faults, StringRef when) {
    for (Finding &fault : faults) {
      fault.id = DiagId::LaunchOrder;
      fault.message =
          formatv("this finishes with a queue per group, but {0}, {1}", when,
                  fault.message);
    }
    return faults;
  };
  if (launches) {
    *launches = assignLaunches(moduleInfo, Delays(), &Delay::least);
    if (check(launches, nullptr).empty())
      return {};
  }
  Observations seen;
  std::vector<Finding> faults = check(nullptr, launches ? &seen : nullptr);
  if (!faults.empty() || !launches)
    return blame(std::move(faults), "with one queue per rank");
  // The least delay spares a batch whose ranks merely come at different times.
  for (int64_t Delay::*measure : {&Delay::least, &Delay::total}) {
    Launches sorted = assignLaunches(moduleInfo, seen.delays, measure);
    faults = check(&sorted, nullptr);
    if (faults.empty()) {
      *launches = std::move(sorted);
      return {};
    }
  }
  for (Finding &fault : faults)
    fault.note(fault.loc, "batch these ops as their partners do, or give ranks "
                          "that need different orders a batch each");
  return blame(std::move(faults),
               "a device may run a batch's ops one by one, "
               "and no order was found that suits all ranks");
}

static std::vector<Finding> findFaults(const ModuleInfo &moduleInfo,
                                       Observations *observations,
                                       bool splitsBatches = false) {
  std::vector<Finding> faults = findForeignCommunication(moduleInfo.module);
  Reach reach(moduleInfo);
  for (Operation *op : reach.findUnreached())
    faults.emplace_back(
        DiagId::Unproven, op->getLoc(),
        formatv("no entry reaches this {0}, so nothing says who runs it; "
                "give its function dtopt.ranks, or call it from an entry",
                foreign::nameOf(op)));
  Demand demand(moduleInfo, reach);
  std::vector<Rank> ranks = moduleInfo.sampleRanks(demand.getPositions());
  LLVM_DEBUG(llvm::dbgs() << ranks.size() << " ranks stand for "
                          << moduleInfo.mesh.worldSize() << "\n");
  if (ranks.size() > kMaxTracedRanks && !moduleInfo.programs.empty()) {
    if (observations)
      observations->hasSeenAll = false;
    faults.emplace_back(
        DiagId::Unproven, moduleInfo.meshOp->getLoc(),
        formatv("sends, dtopt.rank and the declarations tell {0} ranks "
                "apart, and the verifier follows at most {1}",
                ranks.size(), kMaxTracedRanks));
    return faults;
  }
  // With whether each is unproven already.
  SmallVector<std::pair<ArrayRef<Entry>, bool>> overlapping;
  for (const auto &[name, entries] : moduleInfo.programs) {
    ProgramVerifier perGroup(moduleInfo, reach, demand, ranks, entries,
                             Queues::PerGroup, observations);
    std::optional<Finding> finding = perGroup.run();
    LLVM_DEBUG(llvm::dbgs()
               << "program " << name << ", with a queue per group: "
               << (finding ? nameOfDiagId(finding->id) : "proved") << "\n");
    if (finding) {
      if (observations)
        observations->hasSeenAll = false;
      faults.push_back(*finding);
      llvm::append_range(faults, finding->others);
    }
    if ((!finding || finding->id == DiagId::Unproven) &&
        perGroup.overlapsBatches())
      overlapping.emplace_back(entries, finding.has_value());
  }
  auto checkSerially = [&](const Launches *launches, Observations *seen) {
    std::vector<Finding> found;
    for (auto [entries, isUnproven] : overlapping)
      if (auto finding =
              ProgramVerifier(moduleInfo, reach, demand, ranks, entries,
                              Queues::OnePerRank, seen, launches)
                  .run();
          finding && (!isUnproven || finding->id != DiagId::Unproven))
        found.push_back(*finding);
    return found;
  };
  Launches unused;
  Launches &launches = observations ? observations->launches : unused;
  llvm::append_range(
      faults, findLaunchOrderFaults(moduleInfo, checkSerially,
                                    splitsBatches ? &launches : nullptr));
  return faults;
}

/// On a job of another size, only ops that disagree are sure to be at fault.
static std::vector<Finding> findFaults(const ImportedModule &imported,
                                       bool splitsBatches = false) {
  const ModuleInfo &moduleInfo = *imported.getModuleInfo();
  std::vector<Finding> faults = findFaults(moduleInfo, nullptr, splitsBatches);
  if (!imported.isSizeGuessed())
    return faults;
  std::string size = formatv("on {0} ranks, ", moduleInfo.mesh.worldSize());
  if (faults.empty())
    faults.emplace_back(DiagId::Unproven, moduleInfo.meshOp->getLoc(),
                        "this cannot hang, but the job may have another size");
  for (Finding &fault : faults)
    if (!isMismatch(fault.id)) {
      fault.id = DiagId::Unproven;
      fault.message = size + fault.message;
      fault.note(moduleInfo.meshOp->getLoc(),
                 "the module does not say how many ranks run it; add a "
                 "dtopt.mesh, or give the option ranks");
    }
  return faults;
}

LogicalResult verifyCommunication(VerifierInput input,
                                  VerifierOptions options) {
  ImportedModule imported(input);
  if (!imported.getModuleInfo())
    return failure();
  bool anyError = false;
  for (const Finding &finding : findFaults(imported, options.splitsBatches)) {
    bool isError = finding.id == DiagId::Unproven ? options.unprovenIsError
                   : finding.id == DiagId::LaunchOrder
                       ? options.launchOrderIsError
                       : true;
    anyError |= isError;
    InFlightDiagnostic diagnostic = isError ? error(finding.loc, finding.id)
                                            : warning(finding.loc, finding.id);
    diagnostic << finding.message;
    for (const auto &[loc, text] : finding.notes)
      diagnostic.attachNote(loc) << text;
  }
  return failure(anyError);
}

std::string describeFaults(VerifierInput input) {
  ImportedModule imported(input);
  llvm::json::Array faults;
  if (imported.getModuleInfo())
    for (const Finding &finding : findFaults(imported))
      faults.push_back(describeAsJson(finding));
  return printToString(llvm::json::Value(std::move(faults))) + "\n";
}

bool hasOpsToVerify(VerifierInput input) {
  ImportedModule imported(input);
  if (!imported.getModuleInfo())
    return false;
  const ModuleInfo &moduleInfo = *imported.getModuleInfo();
  // A single rank has no partners, but its gradient ops have an order.
  if (moduleInfo.mesh.worldSize() == 1 &&
      !moduleInfo.module
           ->walk([](GradientOpInterface) { return WalkResult::interrupt(); })
           .wasInterrupted())
    return false;
  Reach reach(moduleInfo);
  for (const auto &[name, entries] : moduleInfo.programs)
    for (const Entry &entry : entries)
      if (reach.findActing(entry.function))
        return true;
  return false;
}

Observations observeCommunication(const ModuleInfo &moduleInfo,
                                  bool splitsBatches) {
  ImportedModule imported(moduleInfo);
  Observations observations;
  if (!imported.getModuleInfo()) {
    observations.faults = 1;
    observations.hasSeenAll = false;
    return observations;
  }
  for (const Finding &finding :
       findFaults(*imported.getModuleInfo(), &observations, splitsBatches))
    ++(finding.id == DiagId::Unproven      ? observations.unproven
       : finding.id == DiagId::LaunchOrder ? observations.launchOrders
                                           : observations.faults);
  return imported.translate(std::move(observations));
}

} // namespace dtopt

#undef DEBUG_TYPE
