#include "Params.h"

#include "Entries.h"

namespace dtopt::runtime {

void Params::add(const Manifest &manifest, const Groups &groups,
                 const dtopt_param_record &param,
                 const dtopt_bucket_record &record, const Bucket *bucket,
                 const Rule *rule) {
  if (!instances.contains(param.bucket))
    instances[param.bucket] = groups.numberInstances(record);
  auto [instance, instanceCount] = instances[param.bucket];
  dtopt_param &described = params.emplace_back(dtopt_param{
      .name = manifest.text(param.name),
      .tensor = tensorTypeOf(manifest, record.param_type, param.shape),
      .gradient_type = static_cast<dtopt_dtype>(record.gradient_type),
      .first_replica = -1,
      .is_accumulated = static_cast<int>(param.is_accumulated),
      .rule = rule ? &rule->describe() : nullptr,
      .state_type = static_cast<dtopt_dtype>(record.compute_type),
      .has_master = hasMasterCopy(record) ? 1 : 0,
      .instance = instance,
      .instance_count = instanceCount});
  if (!bucket)
    return;
  described.data = bucket->paramAt(param.offset);
  described.gradient = bucket->gradientAt(param.offset);
  described.first_replica = groups.instance(record.sync_group).leader;
  described.is_first_owner = groups.coOwners(record).position == 0 ? 1 : 0;

  std::vector<dtopt_piece> &pieces = pieceLists.emplace_back();
  for (const dtopt_part &part :
       bucket->ownership.slotOf(std::ssize(params) - 1).owned) {
    int64_t first = part.bucket_offset - param.offset;
    // A stack's layers that follow each other have their state in one run.
    if (!pieces.empty() && pieces.back().first + pieces.back().count == first) {
      pieces.back().count += part.count;
      continue;
    }
    std::vector<void *> &state = stateLists.emplace_back();
    for (int64_t index = 0; index < record.state_count; ++index)
      state.push_back(bucket->stateAt(index, part.state_offset));
    pieces.push_back(
        {first, part.count, bucket->masterAt(part.state_offset), state.data()});
  }
  described.pieces = pieces.data();
  described.piece_count = pieces.size();
}

} // namespace dtopt::runtime
