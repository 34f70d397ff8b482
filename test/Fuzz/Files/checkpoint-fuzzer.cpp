// Loads a file into a job of one rank, whose compiled module is $FUZZ_MODULE.

#include "Sample.h"
#include "dtopt-c/Checkpoint.h"
#include "dtopt-c/Cpu.h"
#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <dlfcn.h>
#include <span>

using fuzz::expect;

constexpr char kUntouched = 0x2a;
constexpr int64_t kUntouchedSteps = 42;

static void require(dtopt_error error) { expect(!error, error ? error : ""); }

static dtopt_job *createJob() {
  const char *path = std::getenv("FUZZ_MODULE");
  void *library = path ? dlopen(path, RTLD_NOW) : nullptr;
  expect(library != nullptr, "FUZZ_MODULE must name a compiled module");
  static const dtopt_communicator alone{.struct_size = sizeof(alone),
                                        .world_size = 1};
  dtopt_job *job = nullptr;
  require(dtopt_job_create(
      reinterpret_cast<dtopt_module>(dlsym(library, "dtopt_module_setup")),
      dtopt_cpu_device(), &alone, -1, &job));
  return job;
}

/// The job's memory, by the keys that a checkpoint has for it.
struct Contents {
  explicit Contents(dtopt_job *job);

  std::map<std::string, std::span<char>> tensors;
  std::vector<std::string> stepKeys;
};

Contents::Contents(dtopt_job *job) {
  while (const dtopt_param *param = dtopt_job_param(job, stepKeys.size())) {
    std::string name = param->name;
    if (size_t slash = name.find('/'); slash != std::string::npos)
      name.replace(slash, 1, "%2f");
    auto add = [&](const std::string &key, void *memory, dtopt_dtype type) {
      tensors[name + key] =
          std::span(static_cast<char *>(memory),
                    param->tensor.elements * dtopt::sizeOf(type));
    };
    add("", param->data, param->tensor.type);
    expect(param->piece_count <= 1, "a lone rank's state is in pieces");
    for (const dtopt_piece &piece :
         std::span(param->pieces, param->piece_count)) {
      for (size_t index = 0; index < param->rule->state_count; ++index)
        add(std::string("/state/") + param->rule->state_names[index],
            piece.state[index], param->state_type);
      if (piece.master)
        add("/master", piece.master, param->state_type);
    }
    stepKeys.push_back(param->rule ? name + "/step" : "");
  }
}

static void expectUntouched(const Contents &contents,
                            const std::vector<int64_t> &steps) {
  for (const auto &[key, memory] : contents.tensors)
    expect(std::string_view(memory.data(), memory.size()) ==
               std::string(memory.size(), kUntouched),
           "a refused file has changed " + key);
  for (size_t index = 0; index < steps.size(); ++index)
    expect(contents.stepKeys[index].empty() || steps[index] == kUntouchedSteps,
           "a refused file has changed a step count");
}

static void expectLoaded(const Contents &contents,
                         const std::vector<int64_t> &steps, fuzz::Sample file) {
  auto given = file.metadata;
  file.seal();
  expect(file.metadata == given, "a wrong checksum has passed");
  auto expectSame = [&](const std::string &key, std::string_view memory) {
    auto stored = file.tensors.find(key);
    if (stored != file.tensors.end())
      expect(memory == stored->second.bytes, key + " is misread");
    else if (key.ends_with("/master"))
      expect(memory != std::string(memory.size(), kUntouched),
             key + " is stale");
    else
      expect(key.find('/') != std::string::npos &&
                 memory == std::string(memory.size(), 0),
             key + " is missing, and not zero");
  };
  for (const auto &[key, memory] : contents.tensors)
    expectSame(key, {memory.data(), memory.size()});
  for (size_t index = 0; index < steps.size(); ++index)
    if (!contents.stepKeys[index].empty())
      expectSame(
          contents.stepKeys[index],
          {reinterpret_cast<const char *>(&steps[index]), sizeof(int64_t)});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static dtopt_job *job = createJob();
  static const Contents contents(job);
  std::vector<int64_t> steps(contents.stepKeys.size(), kUntouchedSteps);
  require(dtopt_job_set_step_counts(job, steps.data()));
  for (const auto &[key, memory] : contents.tensors)
    std::ranges::fill(memory, kUntouched);

  std::string bytes(data, data + size);
  const char *path = fuzz::store(bytes), *note = nullptr;
  dtopt_error refusal = dtopt_job_load(job, path);
  std::string message = refusal ? refusal : "";
  require(dtopt_job_step_counts(job, steps.data()));
  if (refusal) {
    fuzz::expectClear(message);
    expectUntouched(contents, steps);
    fuzz::count(message.starts_with("cannot load") ? "mismatched" : "damaged");
    return 0;
  }
  fuzz::Sample file = fuzz::Sample::parse(bytes).value_or(fuzz::Sample());
  expectLoaded(contents, steps, file);
  require(dtopt_checkpoint_note(path, "dtopt-run.steps", &note));
  auto noted = file.metadata.find("note.dtopt-run.steps");
  expect(note ? noted != file.metadata.end() && noted->second == note
              : noted == file.metadata.end(),
         "a note is misread");
  fuzz::count("loaded");
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room,
                               unsigned seed) {
  return fuzz::mutate(data, size, room, seed, /*seals=*/true);
}
