// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The functions of dtopt-c/Runtime.h, which hosts call.

#include "Job.h"

using namespace dtopt::runtime;

template <typename Body>
static dtopt_error withReducer(dtopt_job *job, const Body &body) {
  return guarded([&] {
    job->runTogether(
        "an early reduce-scatter of gradients",
        [&] { body(job->getStorage().getReducer()); }, Network::Pace::Ahead);
  });
}

int dtopt_abi_version(void) { return DTOPT_ABI_VERSION; }

dtopt_error dtopt_job_create(dtopt_module module, const dtopt_device *device,
                             const dtopt_communicator *communicator,
                             int64_t device_ordinal, dtopt_job **job) {
  if (!module || !device || !communicator || !job)
    return "dtopt_job_create was given a null pointer";
  *job = nullptr;
  if (device->struct_size != sizeof(*device) ||
      communicator->struct_size != sizeof(*communicator))
    return "the struct_size of the device or the communicator is wrong; set "
           "it, and compile against this dtopt's headers";
  return guarded([&] {
    std::unique_ptr<dtopt_job, decltype(&dtopt_job_destroy)> made(
        new dtopt_job(*device, *communicator, device_ordinal),
        dtopt_job_destroy);
    made->setUp(module);
    *job = made.release();
  });
}

void dtopt_job_destroy(dtopt_job *job) {
  if (!job || job->finish())
    delete job;
  else
    leakOnPurpose(job);
}

dtopt_error dtopt_job_synchronize(dtopt_job *job) {
  return guarded([&] { job->synchronize(); });
}

dtopt_error dtopt_job_set_checks(dtopt_job *job, int are_on) {
  return guarded([&] { job->setChecks(are_on != 0); });
}

size_t dtopt_job_memory(const dtopt_job *job) {
  return job->getStorage().getBytes();
}

const dtopt_param *dtopt_job_param(const dtopt_job *job, size_t index) {
  const std::vector<dtopt_param> &params = job->getStorage().getParams();
  return index < params.size() ? &params[index] : nullptr;
}

dtopt_error dtopt_job_set_storage(dtopt_job *job, void *const *data,
                                  void *const *gradients) {
  return guarded([&] {
    job->getStorage().setStorage(data, gradients);
    job->runOnDevice([&] { job->getStorage().followStorage(); });
  });
}

dtopt_error dtopt_job_param_written(dtopt_job *job, size_t index) {
  return guarded([&] {
    // The host's mistake does not end the job.
    auto param = static_cast<int64_t>(index);
    job->getStorage().bucketOf(param);
    expectStorage(job->getStorage().getParams()[index]);
    job->runOnDevice([&] { job->getStorage().paramWritten(param); });
  });
}

dtopt_error dtopt_job_set(dtopt_job *job, const char *optimizer,
                          const char *setting, double value) {
  if (!optimizer || !setting)
    return "dtopt_job_set was given a null pointer";
  return guarded([&] {
    job->selectDevice();
    job->getStorage().rule(optimizer).set(setting, value);
  });
}

dtopt_error dtopt_job_set_tunings(dtopt_job *job, const int64_t *tunings) {
  if (!tunings)
    return "dtopt_job_set_tunings was given a null pointer";
  return guarded([&] {
    Storage &storage = job->getStorage();
    std::vector<int64_t> counts(storage.getParams().size());
    job->runOnDevice([&] { storage.readSteps(counts.data()); });
    // The host's mistake does not end the job.
    storage.assignTunings(tunings);
    job->runOnDevice([&] { storage.writeSteps(counts.data()); });
  });
}

dtopt_error dtopt_job_tune(dtopt_job *job, const dtopt_setting_change *changes,
                           size_t count) {
  if (!changes && count != 0)
    return "dtopt_job_tune was given a null pointer";
  return guarded([&] {
    job->selectDevice();
    job->getStorage().getTunings().change({changes, count});
  });
}

dtopt_error dtopt_job_scale_rates(dtopt_job *job, const double *factors) {
  job->getStorage().getTunings().scaleRates(factors);
  return nullptr;
}

dtopt_error dtopt_job_mark_unused(dtopt_job *job, uint8_t *unused) {
  return guarded([&] {
    job->runTogether("the search for unused parameters",
                     [&] { job->getStorage().markUnused(unused); });
  });
}

dtopt_error dtopt_job_mark_final(dtopt_job *job, size_t index) {
  const dtopt_param *param = dtopt_job_param(job, index);
  if (!param || !param->rule || param->instance < 0)
    return "this rank has no gradient of that parameter";
  return withReducer(job, [&](GradientReducer &reducer) {
    reducer.markFinal(static_cast<int64_t>(index));
  });
}

dtopt_error dtopt_job_mark_all_final(dtopt_job *job) {
  return withReducer(job,
                     [](GradientReducer &reducer) { reducer.markAllFinal(); });
}

dtopt_error dtopt_job_expect_order(dtopt_job *job, const int64_t *times) {
  return guarded([&] { job->getStorage().getReducer().reorder(times); });
}

void dtopt_job_overlap_params(dtopt_job *job, int is_on) {
  job->getStorage().overlapsParams = is_on != 0;
}

dtopt_error dtopt_job_await_param(dtopt_job *job, size_t index) {
  return guarded([&] {
    // The host's mistake does not end the job.
    Bucket &held = job->getStorage().bucketOf(static_cast<int64_t>(index));
    job->runTogether(
        "the all-gather of the parameters", [&] { held.waitForParams(); },
        Network::Pace::Ahead);
  });
}

dtopt_error dtopt_job_step_counts(dtopt_job *job, int64_t *counts) {
  return guarded(
      [&] { job->runOnDevice([&] { job->getStorage().readSteps(counts); }); });
}

dtopt_error dtopt_job_set_step_counts(dtopt_job *job, const int64_t *counts) {
  return guarded([&] {
    job->getStorage().checkSteps(counts);
    job->runOnDevice([&] { job->getStorage().writeSteps(counts); });
  });
}

int dtopt_job_holds_synced_gradients(const dtopt_job *job) {
  return job->holdsSyncedGradients() ? 1 : 0;
}

dtopt_error dtopt_job_signature(const dtopt_job *job, const char *program,
                                const dtopt_signature **signature) {
  return guarded(
      [&] { *signature = &job->getEntries().find(program).signature; });
}

dtopt_error dtopt_job_call(dtopt_job *job, const char *program,
                           const void *const *arguments, void *const *results) {
  return guarded([&] { job->call(program, arguments, results); });
}

dtopt_error dtopt_job_start_profile(dtopt_job *job) {
  return guarded([&] { job->getBackend().profile.start(); });
}

dtopt_error dtopt_job_finish_profile(dtopt_job *job, const char **json) {
  return guarded([&] {
    Backend &backend = job->getBackend();
    job->selectDevice();
    *json = backend.profile.finish(backend.communicator.rank).c_str();
  });
}
