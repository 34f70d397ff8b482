// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Loads a compiled module, and converts its parameters, arguments and results
// for Python.

#include "Job.h"

#include "Faults.h"
#include "dtopt/Support/Elements.h"

#include <dlfcn.h>

namespace dtopt::python {

Job::Job(const nb::bytes &path, const std::string &target, nb::object host,
         nb::object channel, int ordinal, uintptr_t stream,
         nb::object allocator, nb::object gemm)
    : device(target, ordinal, stream, std::move(allocator), std::move(gemm)),
      communicator(std::move(host), std::move(channel), device) {
  void *setup = nullptr;
  run([&]() -> dtopt_error {
    if (void *handle = dlopen(path.c_str(), RTLD_NOW)) {
      library = {handle, dlclose};
      setup = dlsym(handle, "dtopt_module_setup");
    }
    return setup ? nullptr : dlerror();
  });
  dtopt_job *made = nullptr;
  run(dtopt_job_create, reinterpret_cast<dtopt_module>(setup), &device.table,
      &communicator.table, ordinal, &made);
  job = {made, [](dtopt_job *ended) {
           nb::gil_scoped_release unlock;
           dtopt_job_destroy(ended);
         }};
  while (dtopt_job_param(made, paramCount))
    ++paramCount;
}

void Job::expectOneEach(size_t items) const {
  if (items != paramCount)
    throw nb::value_error("give one item for each of the job's parameters");
}

void Job::setTunings(const std::vector<int64_t> &tunings) {
  expectOneEach(tunings.size());
  run(dtopt_job_set_tunings, get(), tunings.data());
  tuningCount = 0;
  for (int64_t tuning : tunings)
    tuningCount = std::max(tuningCount - 1, tuning) + 1;
}

void Job::scaleRates(nb::handle factors, int64_t count) {
  if (count < tuningCount)
    throw nb::value_error("give a factor for each tuning");
  Buffer buffer = view(factors, {DTOPT_F64, 1, &count, count}, device.place,
                       "the tensor of factors");
  run(dtopt_job_scale_rates, get(), static_cast<const double *>(buffer.data));
  rateFactors = buffer.owner;
}

/// The fields of a dtopt.Shard.
static nb::tuple describeShard(const dtopt_param &param) {
  auto listOf = [&](const int64_t *numbers) {
    nb::list list;
    for (int64_t number : std::span(numbers, param.tensor.dimensions))
      list.append(number);
    return nb::tuple(list);
  };
  return nb::make_tuple(listOf(param.shard.whole.shape),
                        listOf(param.shard.origin), listOf(param.tensor.shape));
}

nb::list Job::describeParams() const {
  nb::object self = nb::find(this);
  auto bufferAt = [&](void *data, dtopt_dtype type, std::vector<size_t> shape) {
    return data ? nb::cast(
                      Buffer{data, type, std::move(shape), device.place, self})
                : nb::none();
  };
  nb::list all;
  for (size_t index = 0; index < paramCount; ++index) {
    const dtopt_param &param = *dtopt_job_param(get(), index);
    nb::list pieces, states;
    size_t stateCount = param.rule ? param.rule->state_count : 0;
    auto runAt = [&](void *data, dtopt_dtype type, int64_t count) {
      return bufferAt(data, type, {static_cast<size_t>(count)});
    };
    for (const dtopt_state &state : std::span(param.states, stateCount)) {
      nb::dict runs;
      for (const dtopt_state_piece &piece :
           std::span(state.pieces, state.piece_count))
        runs[nb::int_(piece.first)] =
            runAt(piece.data, state.tensor.type, piece.count);
      states.append(nb::make_tuple(state.name, state.tensor.elements,
                                   nameOf(state.tensor.type), runs));
    }
    nb::dict masters;
    for (const dtopt_piece &piece :
         std::span(param.pieces, param.piece_count)) {
      nb::dict state;
      for (size_t k = 0; k < stateCount; ++k)
        if (void *data = piece.state[k])
          state[param.rule->state_names[k]] =
              runAt(data, param.state_type, piece.count);
      if (piece.master) {
        nb::object master = runAt(piece.master, param.master_type, piece.count);
        state["master"] = master;
        masters[nb::int_(piece.first)] = master;
      }
      pieces.append(nb::make_tuple(piece.first, piece.count, state));
    }
    if (param.has_master != 0)
      states.append(nb::make_tuple("master", param.tensor.elements,
                                   nameOf(param.master_type), masters));
    std::vector<size_t> shape = shapeOf(param.tensor);
    all.append(nb::make_tuple(
        param.name, bufferAt(param.data, param.tensor.type, shape),
        bufferAt(param.gradient, param.gradient_type, shape),
        param.is_first_owner != 0, param.instance, param.instance_count,
        bufferAt(param.factors, DTOPT_F64, {param.factor_count}),
        describeShard(param), pieces, states));
  }
  return all;
}

Buffer Job::fromNumber(nb::handle number, const dtopt_value &expected) const {
  Buffer buffer = device.allocate(expected.tensor, expected.is_on_device != 0,
                                  nb::find(this));
  visitElement(expected.tensor.type, [&]<typename T>() {
    T element;
    if constexpr (std::is_same_v<T, Boolean>)
      element = nb::cast<bool>(number);
    else if constexpr (std::is_integral_v<T>)
      element = nb::cast<T>(number);
    else
      element = static_cast<T>(nb::cast<double>(number));
    if (expected.is_on_device != 0)
      run(device.table.copy_from_host, device.table.self, buffer.data, &element,
          sizeof(T));
    else
      *static_cast<T *>(buffer.data) = element;
  });
  return buffer;
}

nb::list Job::call(const char *program, const nb::args &arguments) const {
  const dtopt_signature *signature = nullptr;
  run(dtopt_job_signature, get(), program, &signature);
  if (arguments.size() != signature->argument_count)
    throw nb::type_error(
        nb::str("program {!r} takes {} arguments on this rank, not {}")
            .format(program, signature->argument_count, arguments.size())
            .c_str());
  run(device.table.select, device.table.self, device.place.ordinal);

  std::vector<Buffer> kept;
  std::vector<const void *> inputs;
  for (nb::handle argument : arguments) {
    const dtopt_value &expected = *signature->arguments[inputs.size()];
    std::string what = "argument " + std::to_string(inputs.size());
    bool isNumber =
        PyLong_Check(argument.ptr()) || PyFloat_Check(argument.ptr());
    try {
      kept.push_back(
          isNumber && expected.tensor.elements == 1
              ? fromNumber(argument, expected)
              : view(argument, expected.tensor,
                     expected.is_on_device != 0 ? device.place : Place(),
                     what));
    } catch (const nb::cast_error &) {
      throw nb::type_error(
          (what + " is not of type " + nameOf(expected.tensor.type)).c_str());
    }
    inputs.push_back(kept.back().data);
  }
  nb::list results;
  std::vector<void *> outputs;
  for (const dtopt_value *result :
       std::span(signature->results, signature->result_count)) {
    Buffer buffer = device.allocate(result->tensor, result->is_on_device != 0,
                                    nb::find(this));
    outputs.push_back(buffer.data);
    results.append(std::move(buffer));
  }
  run(dtopt_job_call, get(), program, inputs.data(), outputs.data());
  return results;
}

} // namespace dtopt::python
