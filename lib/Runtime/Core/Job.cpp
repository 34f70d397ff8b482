#include "Job.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace dtopt::runtime {

static thread_local Job *runningJob = nullptr;

Job &Job::current() {
  if (!runningJob)
    fail("generated code runs only through dtopt_job_call");
  return *runningJob;
}

template <typename Body>
void Job::runGenerated(const Body &body) {
  struct Restore {
    Job *outer;
    ~Restore() { runningJob = outer; }
  } restore{std::exchange(runningJob, this)};
  isInterrupted = true;
  body();
  isInterrupted = false;
}

Job::Job(dtopt_module module, const dtopt_device &device,
         const dtopt_communicator &communicator, int64_t deviceOrdinal)
    : backend(device, communicator), deviceOrdinal(deviceOrdinal) {
  runGenerated(module);
  if (!memory)
    fail("this is not the setup function of a dtopt module");
}

void Job::declare(const int64_t *words) {
  manifest = std::make_unique<Manifest>(words);
  const dtopt_communicator &communicator = backend.communicator;
  if (communicator.world_size != manifest->mesh.worldSize())
    fail("the mesh has ", manifest->mesh.worldSize(),
         " ranks, but the job has ", communicator.world_size);
  if (backend.device.kind != manifest->header.device_kind)
    fail("[wrong-device] the module was compiled for another kind of device");
  if (deviceOrdinal < 0) {
    auto devices = manifest->read<int64_t>(manifest->header.devices);
    deviceOrdinal = devices[communicator.rank % devices.size()];
  }
  backend.functions.resize(manifest->header.function_count);
  entries = std::make_unique<Entries>(*manifest, communicator.rank);
}

void Job::define(int64_t index, dtopt_function function) {
  backend.functions.at(index) = function;
}

void Job::selectDevice() const {
  check(backend.device.select(backend.device.self, deviceOrdinal));
}

void Job::connect() {
  groups = std::make_unique<Groups>(*manifest, backend.communicator);
  groups->connect();
}

void Job::allocate() {
  auto records = manifest->read<dtopt_bucket_record>(manifest->header.buckets);
  paramRecords = manifest->read<dtopt_param_record>(manifest->header.params);
  std::vector<std::vector<dtopt_param_record>> contents(records.size());
  for (const dtopt_param_record &param : paramRecords)
    contents[param.bucket].push_back(param);

  int64_t scratchBytes = 0;
  buckets.resize(records.size());
  for (size_t index = 0; index < records.size(); ++index) {
    if (!manifest->includes(records[index].holders, backend.communicator.rank))
      continue;
    buckets[index] =
        std::make_unique<Bucket>(backend, *manifest, *groups, records[index],
                                 std::move(contents[index]));
    memoryBytes += buckets[index]->storageBytes();
    scratchBytes = std::max(scratchBytes, buckets[index]->scratchBytes());
  }
  memoryBytes += scratchBytes;
  memory = backend.allocate(memoryBytes);
  squareSum = backend.allocate(sizeof(double));
  char *next = static_cast<char *>(memory.get()) + scratchBytes;
  for (const auto &held : buckets)
    if (held)
      held->bind(std::exchange(next, next + held->storageBytes()),
                 memory.get());
  describeParams();
}

void Job::describeParams() {
  auto records = manifest->read<dtopt_bucket_record>(manifest->header.buckets);
  for (const dtopt_param_record &param : paramRecords) {
    const dtopt_bucket_record &record = records[param.bucket];
    const Bucket *held = bucket(param.bucket);
    params.push_back(
        {.name = manifest->text(param.name),
         .tensor = tensorTypeOf(*manifest, record.param_type, param.shape),
         .data = held ? held->paramAt(param.offset) : nullptr,
         .gradient = held ? held->gradientAt(param.offset) : nullptr,
         .gradient_type = static_cast<dtopt_dtype>(record.gradient_type),
         .first_replica = held ? instance(record.sync_group).leader : -1,
         .is_accumulated = static_cast<int>(param.is_accumulated)});
  }
}

void Job::paramWritten(size_t index) {
  if (index >= params.size())
    fail("the module has no parameter ", index);
  const dtopt_param &param = heldParam(static_cast<int64_t>(index));
  selectDevice();
  const dtopt_param_record &record = paramRecords[index];
  bucket(record.bucket)->loadMaster(record.offset, param.tensor.elements);
}

void Job::call(const char *program, const void *const *arguments,
               void *const *results) {
  if (isInterrupted)
    fail("an earlier call failed, so the job cannot go on");
  const Entries::Entry &entry = entries->find(program);
  if (!entry.record)
    return;
  const dtopt_entry_record &record = *entry.record;
  if (handsOverGradients && record.takes_synced == 0)
    fail("[gradient-order] the last call handed synced gradients on, but "
         "program \"",
         program, "\" has no dtopt.grads_in = \"synced\"");
  if (!handsOverGradients && record.takes_synced != 0)
    fail("[gradient-order] program \"", program,
         "\" takes synced gradients; first call one with dtopt.grads_out = "
         "\"synced\"");

  std::vector<const void *> pointers(arguments,
                                     arguments + record.arguments.count);
  pointers.insert(pointers.end(), results, results + record.results.count);
  runGenerated([&] {
    backend.functions.at(record.function)(
        static_cast<const void *>(pointers.data()));
    if (!batches.empty())
      fail("[unwaited] program \"", program, "\" left a batch in flight");
    handsOverGradients = record.leaves_synced != 0;
    // Synced gradients exist only in shards, so they cannot outlast the call.
    for (const auto &held : buckets)
      if (held && held->isSynced() && !handsOverGradients)
        held->zero();
  });
}

const dtopt_param &Job::heldParam(int64_t index) const {
  const dtopt_param &param = params.at(index);
  if (!param.data)
    fail("[not-a-member] this rank does not hold @", param.name);
  return param;
}

void *Job::localGradient(int64_t param) {
  void *gradient = heldParam(param).gradient;
  bucket(paramRecords[param].bucket)->expectSynced(false, "accumulate");
  return gradient;
}

void Job::addToNorm(int64_t index) {
  if (const Bucket *held = bucket(index))
    held->addSquares(static_cast<double *>(squareSum.get()));
}

double Job::finishNorm() {
  double sum = 0;
  backend.sumInPlace(groups->world().handle, squareSum.get(), DTOPT_F64, 1);
  check(backend.device.copy_to_host(backend.device.self, &sum, squareSum.get(),
                                    sizeof(sum)));
  backend.zero(squareSum.get(), sizeof(sum));
  return std::sqrt(sum);
}

int64_t Job::createBatch() {
  batches.try_emplace(nextBatch, backend);
  return nextBatch++;
}

Batch &Job::batch(int64_t id) {
  auto found = batches.find(id);
  if (found == batches.end())
    fail("[unwaited] a future is waited for a second time");
  return found->second;
}

} // namespace dtopt::runtime
