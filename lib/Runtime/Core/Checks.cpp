// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Writes modules, arguments and replicas as fingerprints for ranks to compare.

#include "Checks.h"

#include "Formatting.h"
#include "dtopt/Support/Elements.h"

#include <zlib.h>

namespace dtopt::runtime {

void checkSameJob(Backend &backend, const Manifest &manifest) {
  const dtopt_communicator &communicator = backend.communicator;
  std::span<const std::byte> bytes = manifest.bytes();
  backend.network.expectSame(
      "job", (communicator.rank + 1) % communicator.world_size,
      "a module " + formatElements(DTOPT_I8, bytes.data(), std::ssize(bytes)) +
          (backend.network.comparesTransfers() ? "\nchecks on"
                                               : "\nchecks off"));
}

static std::string uniformKey(const char *name, const dtopt_tensor_type &type) {
  std::string key = nameOf(type.type);
  for (int64_t extent : std::span(type.shape, type.dimensions))
    key += "x" + std::to_string(extent);
  return key + " " + name;
}

using Records = std::vector<dtopt_entry_record>;

static Records entriesOf(const Manifest &manifest, std::string_view program) {
  Records all = manifest.read<dtopt_entry_record>(manifest.header.entries);
  std::erase_if(all, [&](const dtopt_entry_record &entry) {
    return manifest.text(entry.program) != program;
  });
  return all;
}

/// The first rank that `following` leads to which runs one of `entries`.
template <typename Following>
static Rank findNextCaller(const Manifest &manifest, const Records &entries,
                           Rank rank, const Following &following) {
  do
    rank = following(rank);
  while (std::ranges::none_of(entries, [&](const dtopt_entry_record &entry) {
    return manifest.includes(entry.ranks, rank);
  }));
  return rank;
}

static Rank findNextTaker(const Manifest &manifest, std::string_view program,
                          const std::string &key, Rank rank) {
  auto isIt = [&](const dtopt_value_record &value) {
    return value.uniform.count != DTOPT_NONE &&
           uniformKey(manifest.text(value.uniform),
                      tensorTypeOf(manifest, value.type, value.shape)) == key;
  };
  Records takers = entriesOf(manifest, program);
  std::erase_if(takers, [&](const dtopt_entry_record &entry) {
    return std::ranges::none_of(
        manifest.read<dtopt_value_record>(entry.arguments), isIt);
  });
  return findNextCaller(manifest, takers, rank, [&](Rank other) {
    return (other + 1) % manifest.mesh.worldSize();
  });
}

static std::string formatArgument(const Memory &memory,
                                  const dtopt_value &value,
                                  const void *argument) {
  const dtopt_tensor_type &type = value.tensor;
  std::vector<std::byte> copy;
  if (value.is_on_device != 0) {
    copy.resize(type.elements * sizeOf(type.type));
    memory.copyToHost(copy.data(), argument, std::ssize(copy));
    argument = copy.data();
  }
  return std::string("the uniform argument \"") + value.uniform + "\" " +
         formatElements(type.type, argument, type.elements);
}

void checkUniformArguments(Backend &backend, const Manifest &manifest,
                           const Entries::Entry &entry,
                           const void *const *arguments) {
  // In one order on all ranks, whatever the order of their arguments.
  std::map<std::string, std::string> fingerprints;
  for (size_t index = 0; index < entry.signature.argument_count; ++index) {
    const dtopt_value &value = *entry.values[index];
    if (!value.uniform)
      continue;
    std::string text = formatArgument(backend.memory, value, arguments[index]);
    auto [first, isNew] =
        fingerprints.try_emplace(uniformKey(value.uniform, value.tensor), text);
    if (first->second != text)
      fail("[ranks-disagree] this rank has both ", first->second, " and ",
           text);
  }
  std::string program = manifest.text(entry.record->program);
  std::string ring = "uniform " + program + " ";
  for (const auto &[key, text] : fingerprints)
    backend.network.expectSame(
        ring + key,
        findNextTaker(manifest, program, key, backend.communicator.rank), text);
}

static uint32_t checksumOf(const Memory &memory, const void *data,
                           int64_t bytes) {
  constexpr int64_t kChunkBytes = int64_t{1} << 20;
  std::vector<Bytef> chunk(std::min(bytes, kChunkBytes));
  uLong checksum = 0;
  for (int64_t done = 0; done < bytes; done += kChunkBytes) {
    int64_t count = std::min(bytes - done, kChunkBytes);
    memory.copyToHost(chunk.data(), static_cast<const char *>(data) + done,
                      count);
    checksum = crc32_z(checksum, chunk.data(), count);
  }
  return checksum;
}

static std::string formatSettings(const Memory &memory, const Tunings &tunings,
                                  const Rule &rule, int64_t tuning) {
  std::string lines, owner = std::string("@") + rule.describe().name;
  auto add = [&](const char *name, double value) {
    lines += name + (" of " + owner) + " " +
             formatElements(DTOPT_F64, &value, 1) + "\n";
  };
  if (tuning != DTOPT_NONE) {
    owner = "tuning " + std::to_string(tuning) + " of " + owner;
    double factor = 1;
    memory.readForProgram(&factor, tunings.rateFactorOf(tuning),
                          sizeof(factor));
    add("the rate's factor", factor);
  }
  for (size_t index = 0; double value : tunings.valuesOf(rule, tuning))
    add(rule.describe().setting_names[index++], value);
  return lines;
}

void checkReplicas(Backend &backend, const Manifest &manifest,
                   const Entries::Entry &entry, const Groups &groups,
                   Storage &storage) {
  auto buckets = manifest.read<dtopt_bucket_record>(manifest.header.buckets);
  auto records = manifest.read<dtopt_param_record>(manifest.header.params);
  std::map<int64_t, std::string> linesByGroup;
  const Tunings &tunings = storage.getTunings();
  std::set<std::tuple<int64_t, const Rule *, int64_t>> formatted;
  for (int64_t index = 0; const dtopt_param &param : storage.getParams()) {
    const Rule *rule = storage.ruleOf(index);
    int64_t tuning = tunings.of(index);
    int64_t bucket = records[index++].bucket;
    int64_t group = buckets[bucket].sync_group;
    if (!param.data || groups.instance(group).size == 1)
      continue;
    std::string &lines = linesByGroup[group];
    if (rule && formatted.emplace(group, rule, tuning).second)
      lines += formatSettings(backend.memory, tunings, *rule, tuning);
    auto add = [&](const char *what, const void *data, dtopt_dtype type) {
      int64_t bytes = param.tensor.elements * sizeOf(type);
      lines += std::string(what) + " of @" + param.name + " " +
               formatChecksum(checksumOf(backend.memory, data, bytes)) + "\n";
    };
    add("a replica", param.data, param.tensor.type);
    if (param.is_reduced != 0 && param.gradient &&
        !storage.bucket(bucket)->isSynced())
      add("a reduced gradient", param.gradient, param.gradient_type);
  }
  std::string program = manifest.text(entry.record->program);
  Records callers = entriesOf(manifest, program);
  for (auto &[group, lines] : linesByGroup) {
    Rank next = findNextCaller(
        manifest, callers, backend.communicator.rank,
        [&](Rank member) { return groups.memberAfter(group, member); });
    backend.network.expectSame("replicas " + std::to_string(group) + " " +
                                   program,
                               next, std::move(lines));
  }
}

} // namespace dtopt::runtime
