// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Defines the extension module dtopt._runtime. _runtime.pyi has its signatures,
// and dtopt.Job its documentation.

#include "Checksum.h"
#include "Faults.h"
#include "Job.h"
#include "Scans.h"
#include "dtopt-c/Checkpoint.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace dtopt::python {

static nb::bytes markUnused(const Job &job, const nb::bytes &flags) {
  job.expectOneEach(flags.size());
  std::vector<uint8_t> agreed(flags.c_str(), flags.c_str() + flags.size());
  run(dtopt_job_mark_unused, job.get(), agreed.data());
  return nb::bytes(agreed.data(), agreed.size());
}

static void setStorage(const Job &job, const std::vector<uintptr_t> &data,
                       const std::optional<std::vector<uintptr_t>> &gradients) {
  auto asPointers = [&](const std::vector<uintptr_t> &addresses) {
    job.expectOneEach(addresses.size());
    return reinterpret_cast<void *const *>(addresses.data());
  };
  run(dtopt_job_set_storage, job.get(), asPointers(data),
      gradients ? asPointers(*gradients) : nullptr);
}

static void
tune(const Job &job,
     const std::vector<std::tuple<int64_t, std::string, double>> &changes) {
  std::vector<dtopt_setting_change> listed;
  listed.reserve(changes.size());
  for (const auto &[tuning, setting, value] : changes)
    listed.push_back({tuning, setting.c_str(), value});
  run(dtopt_job_tune, job.get(), listed.data(), listed.size());
}

static void save(const Job &job, const nb::bytes &path,
                 const std::map<std::string, std::string> &notes) {
  std::vector<dtopt_note> listed;
  listed.reserve(notes.size());
  for (const auto &[key, text] : notes)
    listed.push_back({key.c_str(), text.c_str()});
  run(dtopt_job_save, job.get(), path.c_str(), listed.data(), listed.size());
}

static nb::dict readNotes(const nb::bytes &path) {
  const dtopt_note *notes = nullptr;
  size_t count = 0;
  run(dtopt_checkpoint_notes, path.c_str(), &notes, &count);
  nb::dict all;
  for (const dtopt_note &note : std::span(notes, count))
    all[note.key] = note.text;
  return all;
}

static void bindJob(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Job>(module, "Job")
      .def(nb::init<const nb::bytes &, const std::string &, nb::object,
                    nb::object, int, uintptr_t, nb::object, nb::object>(),
           "library"_a, "target"_a, "communicator"_a, "channel"_a, "ordinal"_a,
           "stream"_a, "allocate"_a.none(), "multiply"_a.none())
      .def("describe_params", &Job::describeParams)
      .def("call", &Job::call)
      .def("memory", [](const Job &job) { return dtopt_job_memory(job.get()); })
      .def("synchronize",
           [](const Job &job) { run(dtopt_job_synchronize, job.get()); })
      .def("set_checks",
           [](const Job &job, bool areOn) {
             run(dtopt_job_set_checks, job.get(), areOn ? 1 : 0);
           })
      .def("param_written",
           [](const Job &job, size_t index) {
             run(dtopt_job_param_written, job.get(), index);
           })
      .def("set",
           [](const Job &job, const char *rule, const char *setting,
              double value) {
             run(dtopt_job_set, job.get(), rule, setting, value);
           })
      .def("set_tunings", &Job::setTunings)
      .def("tune", tune)
      .def("scale_rates", &Job::scaleRates)
      .def("set_storage", setStorage, "data"_a, "gradients"_a.none())
      .def("mark_unused", markUnused)
      .def("repeat_unused",
           [](const Job &job) {
             run(dtopt_job_mark_unused, job.get(), nullptr);
           })
      .def("overlap_params",
           [](const Job &job, bool isOn) {
             dtopt_job_overlap_params(job.get(), isOn ? 1 : 0);
           })
      .def("await_param",
           [](const Job &job, size_t index) {
             run(dtopt_job_await_param, job.get(), index);
           })
      .def("mark_final",
           [](const Job &job, size_t index) {
             run(dtopt_job_mark_final, job.get(), index);
           })
      .def("mark_all_final",
           [](const Job &job) { run(dtopt_job_mark_all_final, job.get()); })
      .def("expect_order",
           [](const Job &job, const std::vector<int64_t> &times) {
             job.expectOneEach(times.size());
             run(dtopt_job_expect_order, job.get(), times.data());
           })
      .def("step_counts",
           [](const Job &job) {
             std::vector<int64_t> counts(job.paramCount);
             run(dtopt_job_step_counts, job.get(), counts.data());
             return counts;
           })
      .def("set_step_counts",
           [](const Job &job, const std::vector<int64_t> &counts) {
             job.expectOneEach(counts.size());
             run(dtopt_job_set_step_counts, job.get(), counts.data());
           })
      .def("save", save)
      .def("load",
           [](const Job &job, const nb::bytes &path) {
             run(dtopt_job_load, job.get(), path.c_str());
           })
      .def("start_profile",
           [](const Job &job) { run(dtopt_job_start_profile, job.get()); })
      .def("finish_profile", [](const Job &job) {
        const char *json = nullptr;
        run(dtopt_job_finish_profile, job.get(), &json);
        return std::string(json);
      });
}

} // namespace dtopt::python

NB_MODULE(_runtime, module) { // NOLINT
  // A framework's tensors may hold their buffers until the process ends.
  nanobind::set_leak_warnings(false);
  dtopt::python::bindBuffer(module);
  dtopt::python::bindCommunicator(module);
  dtopt::python::bindControlChannel(module);
  dtopt::python::bindJob(module);
  dtopt::python::bindScans(module);
  module.def("read_notes", dtopt::python::readNotes);
  module.def("copy_with_checksums", dtopt::python::copyWithChecksums,
             nanobind::call_guard<nanobind::gil_scoped_release>());
  module.def("checksums", dtopt::python::checksums,
             nanobind::call_guard<nanobind::gil_scoped_release>());
}
