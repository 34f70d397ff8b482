// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Fills in parameters, gradients and arguments, and checks that ranks agree on
// those that must be equal.

#include "Inputs.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

using llvm::StringRef;
using llvm::Twine;

namespace dtopt {

constexpr size_t kShownKeys = 10;

std::string fillIn(std::string pattern, StringRef placeholder, int64_t number) {
  for (size_t at = 0;
       (at = pattern.find(placeholder, at)) != std::string::npos;)
    pattern.replace(at, placeholder.size(), std::to_string(number));
  return pattern;
}

static std::string gradientKey(const dtopt_param &param) {
  return std::string(param.name) + ".grad";
}

static std::string argumentKey(size_t index) {
  return "arg" + std::to_string(index);
}

static bool isNumbered(StringRef key, StringRef prefix) {
  return key.consume_front(prefix) && !key.empty() &&
         llvm::all_of(key, llvm::isDigit);
}

Inputs::Inputs(const World &world, const RunOptions &options,
               const dtopt_device &device, dtopt_job *job,
               const std::vector<Call> &calls)
    : world(world), options(options), device(device), job(job), calls(calls),
      params(paramsOf(job)) {
  if (options.inputs.empty())
    return;
  world.together([&] {
    auto expect = [&](const std::string &key) {
      if (!expectedKeys.insert(key).second)
        refuse("in --inputs, '" + key +
               "' would have two meanings; rename the parameter");
    };
    size_t arguments = 0;
    for (const Call &call : calls)
      arguments = std::max(arguments, call.arguments.size());
    for (size_t index = 0; index < arguments; ++index)
      expect(argumentKey(index));
    for (const dtopt_param *param : params) {
      expect(param->name);
      // One file may serve ranks that hold other parameters.
      if (param->gradient || !param->data)
        expect(gradientKey(*param));
    }
  });
}

void Inputs::checkKeys() {
  bool isShared = !StringRef(options.inputs).contains("{rank}");
  std::vector<std::string> unused;
  for (const std::string &key :
       file ? file->keys() : std::vector<std::string>())
    if (!isNumbered(key, "arg") && !isNumbered(key, "result") &&
        expectedKeys.insert(key).second && (world.rank == 0 || !isShared))
      unused.push_back(key);
  if (!file || unused.empty())
    return;
  std::string start = "dtopt-run: warning: " + file->path + ": ";
  for (const std::string &key : llvm::ArrayRef(unused).take_front(kShownKeys))
    llvm::errs()
        << start + "'" + safetensors::printable(key) +
               "' is not a parameter, gradient or argument, and is not "
               "used\n";
  if (unused.size() > kShownKeys)
    llvm::errs() << start + "nor are " +
                        std::to_string(unused.size() - kShownKeys) + " more\n";
}

void Inputs::open(unsigned step) {
  std::string path =
      fillIn(fillIn(options.inputs, "{rank}", world.rank), "{step}", step);
  bool needsNothing =
      llvm::none_of(params, [](auto *param) { return param->data; }) &&
      llvm::all_of(calls, [](auto &call) { return call.arguments.empty(); });
  if (path.empty() || needsNothing || (file && file->path == path))
    return;
  file.emplace(path);
  checkKeys();
}

void Inputs::loadParameters() {
  std::vector<Fingerprint> fingerprints;
  std::vector<const char *> names;
  world.together([&] {
    open(0);
    for (auto [index, param] : llvm::enumerate(params)) {
      if (!param->data)
        continue;
      HostCopy copy(device, TensorView::of(*param));
      TensorView value = copy.view;
      uint64_t replicas = digest(param->name, param->first_replica);
      if (file) {
        file->readShard(param->name, param->shard, value, Merge::Replace);
        fingerprints.push_back({replicas, digest(value.bytes())});
        names.push_back(param->name);
      } else {
        fillRandomly(value, replicas, -0.1F, 0.1F, Merge::Replace);
      }
      copy.writeBack();
      require(dtopt_job_param_written(job, index));
    }
  });
  auto conflict = world.findConflict(fingerprints);
  world.together([&] {
    if (conflict)
      refuse("'" + Twine(names[conflict->first]) +
             "' starts with another value on rank " + Twine(conflict->second) +
             ", its replica; give both the same, or give the "
             "parameter a color that keeps them apart");
  });
}

void Inputs::addGradients(unsigned step) {
  for (const dtopt_param *param : params) {
    if (!param->gradient)
      continue;
    std::string key = gradientKey(*param);
    // Noise would spoil a gradient that the module computes.
    if (file ? !file->contains(key) : param->is_accumulated != 0)
      continue;
    HostCopy gradient(device, TensorView::gradientOf(*param));
    int64_t source = param->is_reduced != 0 ? param->first_replica : world.rank;
    if (file)
      file->readShard(key, param->shard, gradient.view, Merge::Add);
    else
      fillRandomly(gradient.view, digest(key, uint64_t{step} << 32 | source),
                   -0.01F, 0.01F, Merge::Add);
    gradient.writeBack();
  }
}

/// Nothing sums them, so each owner would update its part by another gradient.
void Inputs::checkReducedGradients(unsigned step) const {
  std::vector<Fingerprint> fingerprints;
  std::vector<const char *> names;
  world.together([&] {
    for (const dtopt_param *param : params)
      if (param->gradient && param->is_reduced != 0 &&
          !dtopt_job_holds_synced_gradients(job)) {
        HostCopy gradient(device, TensorView::gradientOf(*param));
        fingerprints.push_back({digest(param->name, param->first_replica),
                                digest(gradient.view.bytes())});
        names.push_back(param->name);
      }
  });
  auto conflict = world.findConflict(fingerprints);
  world.together([&] {
    if (conflict)
      refuse("in step " + Twine(step) + ", '" + names[conflict->first] +
             ".grad' has another value on rank " + Twine(conflict->second) +
             ", its replica; give both the same, or take 'reduced' off its "
             "color");
  });
}

void Inputs::setArgument(const Call &call, size_t index) {
  TensorView value = call.arguments[index];
  const char *uniform = call.signature->arguments[index]->uniform;
  std::string key = argumentKey(index), name = uniform ? uniform : key;
  for (StringRef setting : llvm::reverse(options.settings))
    if (auto [settingName, text] = setting.rsplit('='); settingName == name) {
      try {
        fillFromText(value, text);
      } catch (const std::runtime_error &fault) {
        refuse("--set " + setting + ": " + fault.what());
      }
      return;
    }
  if (file && !file->contains(key))
    refuse(file->path + " has no '" + key + "'; add it, or pass --set " + name +
           "=VALUE");
  if (file)
    file->readTensor(key, value, Merge::Replace);
  else if (uniform && value.type.elements == 1)
    // Most often a learning rate.
    fillRandomly(value, digest(name), 0.001F, 0.01F, Merge::Replace);
  else
    fillRandomly(value, digest(name, uniform ? 0 : world.rank + 1), -1, 1,
                 Merge::Replace);
}

/// The proof that the program cannot hang rests on this promise.
void Inputs::checkUniformArguments(unsigned step) const {
  std::vector<Fingerprint> fingerprints;
  std::vector<const char *> names;
  for (const Call &call : calls)
    for (auto [index, value] : llvm::enumerate(call.arguments))
      if (const char *name = call.signature->arguments[index]->uniform) {
        fingerprints.push_back(
            {digest(name, digest(call.program, value.type.type)),
             digest(value.bytes())});
        names.push_back(name);
      }
  auto conflict = world.findConflict(fingerprints);
  world.together([&] {
    if (conflict)
      refuse("in step " + Twine(step) + ", the uniform argument \"" +
             names[conflict->first] + "\" has another value on rank " +
             Twine(conflict->second));
  });
}

void Inputs::loadStep(unsigned step) {
  world.together([&] {
    open(step);
    if (!dtopt_job_holds_synced_gradients(job))
      addGradients(step);
    if (std::exchange(hasSetArguments, true) && !file)
      return;
    for (const Call &call : calls) {
      for (size_t index = 0; index < call.arguments.size(); ++index)
        setArgument(call, index);
      call.sendArguments();
    }
  });
  if (options.inputs.empty())
    return;
  checkUniformArguments(step);
  checkReducedGradients(step);
}

} // namespace dtopt
