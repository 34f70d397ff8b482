// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Writes a plan's matrices and buckets as JSON, for the report-plan pass.

#include "dtopt/Analysis/Plan.h"

#include "BalanceReport.h"
#include "dtopt/Dialect/Diagnostics.h"

using namespace mlir;
namespace json = llvm::json;

namespace dtopt {
namespace {

constexpr int kReportVersion = 1;

json::Value nameOf(Operation *symbol) {
  if (!symbol)
    return nullptr;
  StringRef name = SymbolTable::getSymbolName(symbol);
  return json::isUTF8(name) ? name.str() : json::fixUTF8(name);
}

StringRef nameOf(Route route) {
  static constexpr std::array kNames = {"none", "to_owner", "shared_gram",
                                        "in_place"};
  return kNames[static_cast<size_t>(route)];
}

void writeShards(const ParamInfo &param, json::OStream &out) {
  out.attribute("shape", json::Array(param.sharding.whole));
  out.attribute("shard_shape", json::Array(param.sharding.shardAt(0).shape));
  out.attribute("shards", param.sharding.count());
}

void writeMatrices(const ModuleInfo &moduleInfo, const Plan &plan,
                   json::OStream &out) {
  std::vector<const Slot *> slots(moduleInfo.params.size());
  for (const Bucket &bucket : plan.buckets)
    for (const Slot &slot : bucket.slots)
      slots[slot.param->index] = &slot;
  for (const Slot *slot : slots) {
    const MatrixPlan &matrix = slot->matrix;
    const RuleInfo *rule = slot->param->cohort->rule;
    for (int64_t owner : slot->owners)
      for (const MatrixBlock &block : matrix.layout.blocks())
        out.object([&] {
          out.attribute("param", nameOf(slot->param->op));
          out.attribute("shape", json::Array(block.shape));
          out.attribute("owners",
                        json::Array(llvm::seq(owner, owner + matrix.cut)));
          out.attribute("iteration", !rule->orthogonalization ? "none"
                                     : matrix.isGram()        ? "gram"
                                                              : "plain");
          if (matrix.layout.sliceCount > 1) {
            bool gathers = matrix.route == Route::ToOwner || rule->hasGemm;
            out.attribute("slices", gathers ? "gathered" : "kept");
            out.attribute("route", nameOf(matrix.route));
            out.attribute("team", matrix.layout.sliceCount);
          }
          if (matrix.spread > 1)
            out.attribute("spread", matrix.spread);
        });
  }
}

void writeBucket(const Bucket &bucket, json::OStream &out) {
  const Cohort &cohort = *bucket.cohort;
  out.attribute("name", nameOf(bucket.op));
  out.attribute("color", nameOf(cohort.color->op));
  out.attribute("optimizer", nameOf(cohort.rule ? cohort.rule->op : nullptr));
  out.attribute("type", printToString(bucket.paramType));
  out.attribute("grad_type",
                cohort.rule ? json::Value(printToString(bucket.gradientType))
                            : nullptr);
  out.attribute("master", bool(bucket.storage.master));
  out.attribute("state_type",
                cohort.rule ? json::Value(printToString(bucket.storage.state))
                            : nullptr);
  out.attribute("state_bytes_per_element",
                cohort.rule ? keptBytesPerElement(*bucket.slots.front().param)
                            : 0);
  out.attribute("replicas", bucket.syncSize);
  out.attribute("shards", bucket.shardSize);
  out.attribute("divisor", bucket.divisor);
  out.attribute("host_storage", cohort.color->isHosted);
  out.attribute("elements", bucket.size);
  out.attributeArray("slots", [&] {
    for (const Slot &slot : bucket.slots)
      out.object([&] {
        out.attribute("param", nameOf(slot.param->op));
        out.attribute("offset", slot.offset);
        out.attribute("elements", slot.param->elements);
        if (cohort.isSharded)
          writeShards(*slot.param, out);
      });
  });
}

} // namespace

void writePlanReport(const ModuleInfo &moduleInfo, const Plan &plan,
                     raw_ostream &stream) {
  json::OStream out(stream, /*IndentSize=*/1);
  auto option = [&](StringRef name) {
    return moduleInfo.module->getAttr(name);
  };
  out.object([&] {
    out.attribute("version", kReportVersion);
    out.attribute("target", valueOr<StringRef>(option(attr::kTarget), ""));
    out.attribute("partition",
                  valueOr<StringRef>(option(attr::kPartition), ""));
    out.attribute("comm_buffer_mb", valueOr(option(attr::kCommBufferMb), 0.0));
    out.attribute("ranks", moduleInfo.mesh.worldSize());
    writeBalance(moduleInfo, plan, out);
    out.attributeArray("matrices",
                       [&] { writeMatrices(moduleInfo, plan, out); });
    out.attributeArray("buckets", [&] {
      for (const Bucket &bucket : plan.buckets)
        out.object([&] { writeBucket(bucket, out); });
    });
  });
  stream << '\n';
}

} // namespace dtopt
