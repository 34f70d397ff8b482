// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Sets a job up and calls its programs. A fault ends it on all ranks.

#include "Job.h"

#include "Checks.h"
#include "WarmUp.h"

#include <utility>

namespace dtopt::runtime {

static thread_local Job *runningJob = nullptr;

Job &Job::current() {
  if (!runningJob)
    fail("generated code runs only through dtopt_job_call");
  return *runningJob;
}

static bool areChecksAskedFor() {
  const char *setting = std::getenv("DTOPT_CHECK");
  std::string_view text = setting ? setting : "";
  if (!text.empty() && text != "0" && text != "1")
    fail("DTOPT_CHECK is '", text, "'; give 1 or 0");
  return text == "1";
}

Job::Job(const dtopt_device &device, const dtopt_communicator &communicator,
         int64_t deviceOrdinal)
    : backend(device, communicator), deviceOrdinal(deviceOrdinal) {}

void Job::runGuarded(std::string activity, const std::function<void()> &body,
                     Network::Pace pace) {
  Job *outer = std::exchange(runningJob, this);
  isRunning = true;
  dtopt_error error = guarded([&] {
    backend.network.beginActivity(std::move(activity), pace);
    body();
  });
  isRunning = false;
  runningJob = outer;
  if (!error)
    return;
  backend.profile.unwind();
  fault = backend.network.abandon(error);
  if (!isSetUp)
    backend.network.spareOtherJobs();
  fail(fault);
}

void Job::runOnDevice(const std::function<void()> &body) {
  Job *outer = std::exchange(runningJob, this);
  dtopt_error error = guarded([&] {
    selectDevice();
    body();
  });
  runningJob = outer;
  if (!error)
    return;
  backend.profile.unwind();
  if (fault.empty())
    fault = backend.network.abandon(error);
  fail(fault);
}

void Job::setUp(dtopt_module module) {
  runGuarded(
      "the job's creation",
      [&] {
        backend.network.compareTransfers(areChecksAskedFor());
        module();
        if (!storage)
          fail("this is not the setup function of a dtopt module");
        // The host may use the buffers at once, on any stream.
        check(backend.device.synchronize(backend.device.self));
        // So that the job is made on all ranks or on none.
        backend.network.barrier();
      },
      Network::Pace::InStep);
  isSetUp = true;
}

bool Job::finish() {
  // This thread may be new to the device, and there is no caller to report
  // faults to.
  if (deviceOrdinal >= 0)
    guarded([&] { selectDevice(); });
  if (fault.empty() && storage && storage->overlapsParams)
    guarded([&] { runTogether("the all-gather of the parameters", [] {}); });
  // Freeing memory waits for the device, which would wait for partners.
  if (fault.empty() && backend.network.hasOpenRequests())
    guarded([&] {
      fault = backend.network.abandon("its job was destroyed in mid-step");
    });
  guarded([&] { synchronize(); });
  if (backend.network.holdsBuffers())
    return false;
  if (backend.profile.isRunning())
    guarded([&] { backend.profile.finish(backend.communicator.rank); });
  return true;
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
  backend.network.hasOneQueue = manifest->header.has_one_queue != 0;

  entries = std::make_unique<Entries>(*manifest, communicator.rank);
  checkSameJob(backend, *manifest);
}

void Job::define(dtopt_function function) {
  backend.functions.push_back(function);
}

void Job::selectDevice() const {
  check(backend.device.select(backend.device.self, deviceOrdinal));
}

void Job::connect() {
  groups = std::make_unique<Groups>(*manifest, backend);
  groups->connect();
  for (int64_t index = 0;
       const auto &record :
       manifest->read<dtopt_group_record>(manifest->header.groups))
    if (const Instance &own = groups->instanceOrNone(index++); own.handle)
      warmUpTransfers(backend, *manifest, record, own, spare);
}

void Job::allocate() {
  storage = std::make_unique<Storage>(backend, *manifest, *groups);
  storage->warmUp();
}

void Job::expectHealthy() const {
  if (isRunning)
    fail("the job is in the middle of another call");
  if (!fault.empty())
    fail("an earlier call failed, so the job cannot go on: ", fault);
}

void Job::runTogether(std::string activity, const std::function<void()> &body,
                      Network::Pace pace) {
  expectHealthy();
  runGuarded(
      std::move(activity),
      [&] {
        selectDevice();
        if (pace == Network::Pace::InStep && storage)
          storage->awaitParams();
        body();
      },
      pace);
}

void Job::synchronize() {
  runTogether("a wait for the device", [&] {
    check(backend.device.synchronize(backend.device.self));
    backend.network.settle();
  });
}

void Job::setChecks(bool areOn) {
  expectHealthy();
  backend.network.compareTransfers(areOn);
  runTogether("a change of the checks",
              [&] { checkSameJob(backend, *manifest); });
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

  std::vector<const void *> pointers;
  auto take = [&](const void *const *given, int64_t count, const char *what) {
    for (int64_t index = 0; index < count; ++index) {
      bool isEmpty = entry.values[pointers.size()]->tensor.elements == 0;
      if (!pointers.emplace_back(given ? given[index] : nullptr) && !isEmpty)
        fail(what, " ", index, " of program \"", program,
             "\" is a null pointer");
    }
  };
  take(arguments, record.arguments.count, "argument");
  take(results, record.results.count, "result");
  runTogether(std::string("program \"") + program + '"', [&] {
    if (backend.network.comparesTransfers()) {
      checkUniformArguments(backend, *manifest, entry, arguments);
      checkReplicas(backend, *manifest, entry, *groups, *storage);
    }
    backend.profile.time("call ", program, [&] {
      backend.functions.at(record.function)(
          static_cast<const void *>(pointers.data()));
      if (!batches.empty())
        fail("[unwaited] program \"", program, "\" left a batch in flight");
      if (!futures.empty())
        fail("[bad-plan] a routine left a collective in flight");
      handsOverGradients = record.leaves_synced != 0;
      backend.network.site = {};
      storage->endCall(handsOverGradients);
    });
  });
}

int64_t Job::makeFuture(Network::Request &&request) {
  futures.try_emplace(nextFuture, std::move(request));
  return nextFuture++;
}

Network::Request Job::takeRequest(int64_t future) {
  auto found = futures.extract(future);
  if (!found)
    fail("[bad-plan] a routine uses a future a second time");
  return std::move(found.mapped());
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
