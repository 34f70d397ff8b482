// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks before the run that --outputs can hold everything, and writes it
// after.

#include "Outputs.h"

#include "Inputs.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <deque>

namespace dtopt {

Outputs::Outputs(const World &world, llvm::StringRef pattern,
                 const dtopt_job *job, const Call &lastCall)
    : world(world), lastCall(lastCall),
      path(fillIn(pattern.str(), "{rank}", world.rank)),
      isShared(!pattern.contains("{rank}")) {
  if (path.empty())
    return;
  for (const dtopt_param *param : paramsOf(job))
    if (param->data)
      tensors.emplace_back(param->name, TensorView::of(*param));
  for (auto [index, result] : llvm::enumerate(lastCall.results))
    tensors.emplace_back("result" + std::to_string(index), result);
  world.together([&] { checkWritable(); });
  if (isShared)
    checkOneFileServesAll(job);
}

void Outputs::checkWritable() const {
  if (llvm::StringRef(path).contains("{step}"))
    refuse("--outputs is written once, after the last step, so it takes no "
           "{step}");
  std::set<std::string> keys = {std::string(safetensors::kMetadataKey)};
  for (const auto &[key, tensor] : tensors)
    if (!keys.insert(key).second || !safetensors::isUtf8(key))
      refuse("--outputs cannot hold a parameter named '" + key +
             "'; rename it");
  if (!isShared || world.rank == 0)
    requireWritable(path);
}

void requireWritable(const std::string &path) {
  namespace fs = llvm::sys::fs;
  llvm::StringRef folder = llvm::sys::path::parent_path(path);
  std::error_code problem =
      fs::access(folder.empty() ? "." : folder, fs::AccessMode::Write);
  if (fs::is_directory(path))
    problem = std::make_error_code(std::errc::is_a_directory);
  else if (fs::exists(path) && !fs::is_regular_file(path))
    problem = fs::access(path, fs::AccessMode::Write);
  if (problem)
    refuse("cannot write " + path + ": " + problem.message());
}

void Outputs::checkOneFileServesAll(const dtopt_job *job) const {
  std::vector<const dtopt_param *> params = paramsOf(job);
  std::vector<Fingerprint> fingerprints;
  for (auto [index, param] : llvm::enumerate(params))
    fingerprints.push_back(
        {index, static_cast<uint64_t>(param->first_replica)});
  auto conflict = world.findConflict(fingerprints);
  world.together([&] {
    if (conflict)
      refuse("the ranks are not all replicas of '" +
             llvm::Twine(params[conflict->first]->name) +
             "', so one file cannot hold it; put {rank} in the --outputs path");
  });
}

void Outputs::write(const dtopt_device &device) const {
  if (path.empty())
    return;
  world.together([&] {
    if (isShared && world.rank != 0)
      return;
    std::deque<HostCopy> copies;
    auto onHost = tensors;
    for (auto &[key, tensor] : llvm::drop_end(onHost, lastCall.results.size()))
      tensor = copies.emplace_back(device, tensor).view;
    writeTensors(path, std::move(onHost));
  });
  if (!isShared)
    return;
  uint64_t results = 0;
  for (const TensorView &result : lastCall.results)
    results = digest(result.bytes(), results);
  if (world.findConflict({{0, results}}) && world.rank == 0)
    llvm::errs()
        << "dtopt-run: warning: the ranks' results differ, and " + path +
               " has only rank 0's; put {rank} in the path to get all\n";
}

} // namespace dtopt
