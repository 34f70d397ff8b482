// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Works out which pieces of each parameter's state this rank keeps.

#include "Params.h"

#include "dtopt/Support/Elements.h"

namespace dtopt::runtime {

std::pair<dtopt_tensor_type, dtopt_shard>
Params::describe(dtopt_dtype type, std::vector<int64_t> whole, Box box) {
  auto keep = [&](std::vector<int64_t> shape) -> dtopt_tensor_type {
    int64_t elements = Box{{}, shape}.elements();
    const std::vector<int64_t> &kept = shapes.emplace_back(std::move(shape));
    return {type, kept.size(), kept.data(), elements};
  };
  const int64_t *origin = shapes.emplace_back(std::move(box.origin)).data();
  return {keep(std::move(box.shape)), {keep(std::move(whole)), origin}};
}

void Params::add(const dtopt_param_record &param,
                 const dtopt_bucket_record &record, const Bucket *bucket,
                 const Rule *rule) {
  if (!instances.contains(param.bucket))
    instances[param.bucket] = {
        groups.numberInstances(record, /*joined=*/true),
        groups.numberInstances(record, /*joined=*/false)};
  bucketsByParam.push_back(param.bucket);
  auto [instance, instanceCount] = instances[param.bucket].joined;
  Shard shard(manifest, groups, param, record);
  auto [tensor, place] = describe(static_cast<dtopt_dtype>(record.param_type),
                                  shard.sharding.whole, shard.box);
  dtopt_param &described = params.emplace_back(dtopt_param{
      .name = manifest.text(param.name),
      .tensor = tensor,
      .gradient_type = static_cast<dtopt_dtype>(record.gradient_type),
      .first_replica = -1,
      .is_accumulated = static_cast<int>(param.is_accumulated),
      .rule = rule ? &rule->describe() : nullptr,
      .state_type = static_cast<dtopt_dtype>(record.state_type),
      .has_master = record.master_type == DTOPT_NONE ? 0 : 1,
      .instance = instance,
      .instance_count = instanceCount,
      .is_reduced = static_cast<int>(record.is_reduced),
      .master_type = record.master_type == DTOPT_I16 ? DTOPT_I16 : DTOPT_F32,
      .factor_count = static_cast<size_t>(param.numbering.factor_count),
      .shard = place,
      .shard_position = shard.position,
      .is_hosted = static_cast<int>(record.is_hosted),
      .has_host_gradient = static_cast<int>(record.has_host_gradients)});
  std::vector<dtopt_state_record> states(
      rule ? rule->describe().state_count : 0, {DTOPT_NONE});
  if (param.layout != DTOPT_NONE)
    states = manifest.read<dtopt_state_record>(
        manifest.layouts[param.layout].states);
  if (bucket) {
    if (record.is_hosted == 0)
      described.data = bucket->paramAt(param.offset);
    described.gradient = bucket->gradientAt(param.offset);
    described.first_replica = groups.instance(record.sync_group).leader;
    described.is_first_owner = groups.coOwners(record).position == 0 ? 1 : 0;
    described.factors = bucket->factorsOf(std::ssize(params) - 1);
    addPieces(described, bucket->ownership.slotOf(std::ssize(params) - 1),
              states, *bucket);
  }

  std::vector<dtopt_state> &all = descriptions.emplace_back();
  for (const dtopt_state_record &state : states) {
    const char *name = described.rule->state_names[all.size()];
    if (state.offset != DTOPT_NONE) {
      all.push_back(describeSmallState(described, shard, state, bucket));
      all.back().name =
          names.emplace_back(name).append(manifest.text(param.blocks)).c_str();
      continue;
    }
    std::vector<dtopt_state_piece> &own = statePieces.emplace_back();
    for (const dtopt_piece &piece :
         std::span(described.pieces, described.piece_count))
      own.push_back({piece.first, piece.count, piece.state[all.size()],
                     described.is_first_owner});
    all.push_back({described.tensor, own.data(), own.size(), name, place});
    all.back().tensor.type = all.back().shard.whole.type = described.state_type;
  }
  described.states = all.data();
}

void Params::setStorage(void *const *data, void *const *gradients) {
  checkAddresses(params, data, gradients);
  for (size_t index = 0; index < params.size(); ++index)
    if (dtopt_param &param = params[index];
        param.has_host_gradient != 0 && param.instance >= 0) {
      if (param.is_hosted != 0)
        param.data = data[index];
      param.gradient = gradients && param.rule ? gradients[index] : nullptr;
    }
}

dtopt_param Params::withShardsApart(size_t index) const {
  dtopt_param param = params[index];
  std::tie(param.instance, param.instance_count) =
      instances.at(bucketsByParam[index]).apart;
  param.shard = {param.tensor, nullptr};
  param.shard_position = 0;
  return param;
}

void Params::addPieces(dtopt_param &param, const Slot &slot,
                       std::span<const dtopt_state_record> states,
                       const Bucket &bucket) {
  std::vector<dtopt_piece> &pieces = pieceLists.emplace_back();
  for (const dtopt_part &part : slot.owned) {
    if (part.count == 0)
      continue;
    int64_t first = part.bucket_offset - slot.record.offset;
    // A stack's layers that follow each other have their state in one run.
    if (!pieces.empty() && pieces.back().first + pieces.back().count == first) {
      pieces.back().count += part.count;
      continue;
    }
    std::vector<void *> &places = stateLists.emplace_back();
    for (int64_t index = 0; const dtopt_state_record &state : states)
      places.push_back(state.offset == DTOPT_NONE
                           ? bucket.stateAt(index++, part.state_offset)
                           : nullptr);
    pieces.push_back(
        {first, part.count, bucket.masterAt(part.state_offset), places.data()});
  }
  param.pieces = pieces.data();
  param.piece_count = pieces.size();
}

/// Each member of a layer's team has all of it.
dtopt_state Params::describeSmallState(const dtopt_param &param,
                                       const Shard &shard,
                                       dtopt_state_record state,
                                       const Bucket *bucket) {
  Box box{std::vector<int64_t>(state.shape.count),
          manifest.read<int64_t>(state.shape)};
  int64_t each = box.elements();
  std::vector<int64_t> whole = box.shape;
  if (param.tensor.dimensions == 3) {
    whole.insert(whole.begin(), shard.isStack ? shard.sharding.whole[0] : 1);
    box.shape.insert(box.shape.begin(), shard.countLayers());
    box.origin.insert(box.origin.begin(),
                      shard.isStack ? shard.box.origin[0] : 0);
  }
  std::vector<dtopt_state_piece> &own = statePieces.emplace_back();
  if (bucket) {
    const Slot &slot = bucket->ownership.slotOf(std::ssize(params) - 1);
    bool leads = bucket->record.is_sharded == 0 ||
                 groups.partnersOf(slot.index).slices->position == 0;
    for (size_t index = 0; index < slot.owned.size(); ++index) {
      auto [layer, member] = slot.shares[index];
      own.push_back(
          {layer * each, each,
           bucket->smallStateAt(slot.owned[index].small_offset + state.offset),
           leads && member == 0 ? param.is_first_owner : 0});
    }
  }
  auto [tensor, place] = describe(computeTypeFor(param.tensor.type),
                                  std::move(whole), std::move(box));
  return {tensor, own.data(), own.size(), nullptr, place};
}

} // namespace dtopt::runtime
