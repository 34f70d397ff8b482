#include "Job.h"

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
  if (!storage)
    fail("this is not the setup function of a dtopt module");
  // The host may use the buffers at once, on any stream.
  check(device.synchronize(device.self));
}

Job::~Job() {
  bool isIdle = false;
  // This thread may be new to the device, and nobody is left to hear of faults.
  guarded([&] {
    selectDevice();
    if (!isInterrupted)
      check(backend.device.synchronize(backend.device.self));
    isIdle = !isInterrupted;
  });
  // Freeing memory waits for the device, which would wait for partners.
  if (!isIdle && backend.communicator.abort)
    backend.communicator.abort(backend.communicator.self);
  if (backend.profile.isRunning())
    guarded([&] { backend.profile.finish(backend.communicator.rank); });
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
  backend.memory.hasTensorsOnHost = manifest->header.has_tensors_on_host != 0;

  entries = std::make_unique<Entries>(*manifest, communicator.rank);
}

void Job::define(dtopt_function function) {
  backend.functions.push_back(function);
}

void Job::selectDevice() const {
  check(backend.device.select(backend.device.self, deviceOrdinal));
}

void Job::connect() {
  groups = std::make_unique<Groups>(*manifest, backend.communicator);
  groups->connect();
}

void Job::allocate() {
  storage = std::make_unique<Storage>(backend, *manifest, *groups);
}

void Job::expectHealthy() const {
  if (isInterrupted)
    fail("an earlier call failed, so the job cannot go on");
}

void Job::runTogether(const std::function<void()> &body) {
  expectHealthy();
  runGenerated([&] {
    selectDevice();
    body();
  });
}

void Job::call(const char *program, const void *const *arguments,
               void *const *results) {
  expectHealthy();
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
  runTogether([&] {
    backend.profile.time("call ", program, [&] {
      backend.functions.at(record.function)(
          static_cast<const void *>(pointers.data()));
      if (!batches.empty())
        fail("[unwaited] program \"", program, "\" left a batch in flight");
      handsOverGradients = record.leaves_synced != 0;
      storage->endCall(handsOverGradients);
    });
  });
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
