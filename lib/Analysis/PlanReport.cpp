#include "dtopt/Analysis/Plan.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Alignment.h"
#include "llvm/Support/JSON.h"

#include <map>

using namespace mlir;
namespace json = llvm::json;

namespace dtopt {
namespace {

constexpr int kReportVersion = 1;

/// Bytes on one rank.
struct Footprint {
  int64_t parameters = 0, gradients = 0, state = 0, scratch = 0;

  void add(const Footprint &other) {
    parameters += other.parameters;
    gradients += other.gradients;
    state += other.state;
    // Batches of matrices are worked on one at a time.
    scratch = std::max(scratch, other.scratch);
  }
  auto operator<=>(const Footprint &) const = default;
};

/// What the holders of some buckets need: all of them, and the owners on top.
struct Share {
  Footprint common;
  DenseMap<int64_t, Footprint> byPosition;
};

int64_t bytesOf(FloatType type) { return type.getWidth() / 8; }

void addToShare(const Target &target, const Bucket &bucket, Share &share) {
  share.common.parameters +=
      alignBuffer(bucket.size * bytesOf(bucket.paramType));
  if (!bucket.cohort->rule)
    return;
  share.common.gradients +=
      alignBuffer(bucket.size * bytesOf(bucket.gradientType));
  auto stateFor = [&](int64_t elements) {
    return (bucket.stateCount + (bucket.hasMasterCopy ? 1 : 0)) *
           alignBuffer(elements * bytesOf(bucket.computeType));
  };
  if (!bucket.cohort->orthogonalization) {
    share.common.state += stateFor(bucket.size / bucket.shardSize);
    return;
  }
  std::map<std::pair<int64_t, MatrixLayout>, int64_t> layersByOwner;
  for (const Slot &slot : bucket.slots)
    for (int64_t owner : slot.owners)
      if (slot.param->elements > 0)
        ++layersByOwner[{owner, slot.param->matrix}];
  DenseMap<int64_t, int64_t> owned;
  for (const auto &[key, layers] : layersByOwner) {
    const auto &[owner, matrix] = key;
    owned[owner] += layers * matrix.localElements();
    MatrixScratch scratch = matrix.scratch(
        matrix.layersAtOnce(layers, target.batchElements),
        bytesOf(bucket.computeType), bytesOf(bucket.iterationStorageType));
    share.byPosition[owner].add({.scratch = scratch.size});
  }
  for (auto [owner, elements] : owned)
    share.byPosition[owner].state += stateFor(elements);
}

/// Ranks with the same footprint share a row.
void writeMemory(const Model &model, const Plan &plan, json::OStream &out) {
  llvm::MapVector<std::pair<const RankSet *, const GroupInfo *>, Share> shares;
  for (const Bucket &bucket : plan.buckets)
    addToShare(*plan.target, bucket,
               shares[{bucket.cohort->holders, bucket.shard}]);

  std::map<Footprint, int64_t> counts;
  std::vector<std::pair<Rank, Footprint>> firsts;
  for (Rank rank = 0; rank < model.mesh.worldSize(); ++rank) {
    Footprint total;
    for (const auto &[key, share] : shares) {
      auto [holders, shard] = key;
      if (!holders->contains(model.mesh, rank))
        continue;
      total.add(share.common);
      total.add(
          share.byPosition.lookup(shard->layout.position(rank).value_or(0)));
    }
    if (counts[total]++ == 0)
      firsts.emplace_back(rank, total);
  }
  for (const auto &[rank, bytes] : firsts)
    out.object([&] {
      out.attribute("first_rank", rank);
      out.attribute("rank_count", counts[bytes]);
      out.attribute("parameters", bytes.parameters);
      out.attribute("gradients", bytes.gradients);
      out.attribute("state", bytes.state);
      out.attribute("scratch", bytes.scratch);
      out.attribute("total", bytes.parameters + bytes.gradients + bytes.state +
                                 bytes.scratch);
    });
}

json::Value nameOf(Operation *symbol) {
  if (!symbol)
    return nullptr;
  StringRef name = SymbolTable::getSymbolName(symbol);
  return json::isUTF8(name) ? name.str() : json::fixUTF8(name);
}

void writeMatrices(const Model &model, const Plan &plan, json::OStream &out) {
  std::vector<ArrayRef<int64_t>> owners(model.params.size());
  for (const Bucket &bucket : plan.buckets)
    for (const Slot &slot : bucket.slots)
      owners[slot.param->index] = slot.owners;
  for (const ParamInfo &param : model.params)
    for (int64_t owner : owners[param.index])
      for (const MatrixBlock &block : param.matrix.blocks())
        out.object([&] {
          out.attribute("param", nameOf(param.op));
          out.attribute("shape", json::Array(block.shape));
          out.attribute("owners", json::Array{owner});
        });
}

void writeBucket(const Bucket &bucket, json::OStream &out) {
  const Cohort &cohort = *bucket.cohort;
  out.attribute("name", nameOf(bucket.op));
  out.attribute("color", nameOf(cohort.color->op));
  out.attribute("optimizer", nameOf(cohort.rule));
  out.attribute("type", spell(bucket.paramType));
  out.attribute("grad_type", cohort.rule
                                 ? json::Value(spell(bucket.gradientType))
                                 : nullptr);
  out.attribute("master", bucket.hasMasterCopy);
  out.attribute("replicas", bucket.syncSize);
  out.attribute("shards", bucket.shardSize);
  out.attribute("divisor", bucket.divisor);
  out.attribute("elements", bucket.size);
  out.attributeArray("slots", [&] {
    for (const Slot &slot : bucket.slots)
      out.object([&] {
        out.attribute("param", nameOf(slot.param->op));
        out.attribute("offset", slot.offset);
        out.attribute("elements", slot.param->elements);
      });
  });
}

} // namespace

void writePlanReport(const Model &model, const Plan &plan,
                     raw_ostream &stream) {
  json::OStream out(stream, /*IndentSize=*/1);
  auto option = [&](StringRef name) { return model.module->getAttr(name); };
  out.object([&] {
    out.attribute("version", kReportVersion);
    out.attribute("target", valueOr<StringRef>(option(attr::kTarget), ""));
    out.attribute("partition",
                  valueOr<StringRef>(option(attr::kPartition), ""));
    out.attribute("comm_buffer_mb", valueOr(option(attr::kCommBufferMb), 0.0));
    out.attribute("ranks", model.mesh.worldSize());
    out.attributeArray("memory", [&] { writeMemory(model, plan, out); });
    out.attributeArray("matrices", [&] { writeMatrices(model, plan, out); });
    out.attributeArray("buckets", [&] {
      for (const Bucket &bucket : plan.buckets)
        out.object([&] { writeBucket(bucket, out); });
    });
  });
  stream << '\n';
}

} // namespace dtopt
