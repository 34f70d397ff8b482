// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Converts to and from DLPack, also for the types that NumPy lacks.

#include "Buffer.h"

#include "dtopt/Support/Elements.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace dtopt::python {

using Code = nb::dlpack::dtype_code;

static nb::dlpack::dtype forDlpack(dtopt_dtype type) {
  // DLPack lists the 8-bit floats in the same order, from this number.
  constexpr int kFirstFloat8 = 7;
  Code code = isFloat8(type)
                  ? static_cast<Code>(kFirstFloat8 + type - DTOPT_F8E3M4)
              : type == DTOPT_BF16 ? Code::Bfloat
              : type == DTOPT_I1   ? Code::Bool
              : isFloat(type)      ? Code::Float
              : isUnsigned(type)   ? Code::UInt
                                   : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * sizeOf(type)),
          1};
}

/// `type`, or integers of its width if NumPy cannot pass it through DLPack.
static dtopt_dtype forNumpy(dtopt_dtype type) {
  return type == DTOPT_BF16 ? DTOPT_I16 : isFloat8(type) ? DTOPT_UI8 : type;
}

/// Whether `value` is a NumPy array of what ml_dtypes has for `type`.
static bool isOfMlDtypes(nb::handle value, dtopt_dtype type) {
  if (forNumpy(type) == type || !nb::hasattr(value, "__array_interface__") ||
      !nb::hasattr(value, "view"))
    return false;
  nb::object name =
      type == DTOPT_BF16
          ? nb::str("bfloat16")
          : nb::str("float8_{}").format(nameOf(type) + 2).attr("lower")();
  return nb::str(nb::getattr(value, "dtype", nb::none())).equal(name);
}

std::vector<size_t> shapeOf(const dtopt_tensor_type &tensor) {
  return {tensor.shape, tensor.shape + tensor.dimensions};
}

Buffer view(nb::handle value, const dtopt_tensor_type &expected, Place place,
            const std::string &what) {
  using Array = nb::ndarray<nb::ro, nb::c_contig>;
  Array array;
  std::vector<size_t> shape = shapeOf(expected);
  dtopt_dtype passed = expected.type;
  nb::object dense = nb::borrow(value);
  if (isOfMlDtypes(value, passed)) {
    passed = forNumpy(passed);
    dense = value.attr("view")(passed == DTOPT_I16 ? "int16" : "uint8");
  }
  if (!nb::try_cast(dense, array, /*convert=*/false) ||
      array.dtype() != forDlpack(passed) ||
      !std::equal(shape.begin(), shape.end(), array.shape_ptr(),
                  array.shape_ptr() + array.ndim()) ||
      array.device_type() != place.type ||
      (!place.isHost() && array.device_id() != place.ordinal))
    throw nb::type_error(
        nb::str("{} must be a contiguous {} tensor of shape {} on {}")
            .format(what.c_str(), nameOf(expected.type), shape,
                    place.isHost() ? "the host" : "the job's device")
            .c_str());
  return {const_cast<void *>(array.data()), expected.type, shape, place,
          nb::capsule(new Array(array), [](void *kept) noexcept {
            delete static_cast<Array *>(kept);
          })};
}

static nb::object toDlpack(nb::pointer_and_handle<Buffer> self,
                           const nb::kwargs &options) {
  const Buffer &buffer = *self.p;
  nb::ndarray<nb::array_api> array(
      buffer.data, buffer.shape.size(), buffer.shape.data(), self.h, nullptr,
      forDlpack(buffer.type), buffer.place.type, buffer.place.ordinal);
  // The job works on its host's stream, so no other has to be waited for.
  if (options.contains("stream"))
    nb::del(options["stream"]);
  return array.cast().attr("__dlpack__")(**options);
}

void bindBuffer(nb::module_ &module) {
  nb::class_<Buffer>(module, "Buffer")
      .def_prop_ro("dtype",
                   [](const Buffer &buffer) { return nameOf(buffer.type); })
      .def_prop_ro("shape",
                   [](const Buffer &buffer) {
                     return nb::tuple(nb::cast(buffer.shape));
                   })
      .def_prop_ro("address",
                   [](const Buffer &buffer) {
                     return reinterpret_cast<uintptr_t>(buffer.data);
                   })
      .def("for_numpy",
           [](Buffer buffer) {
             buffer.type = forNumpy(buffer.type);
             return buffer;
           })
      .def("__dlpack__", toDlpack)
      .def("__dlpack_device__", [](const Buffer &buffer) {
        return nb::make_tuple(buffer.place.type, buffer.place.ordinal);
      });
}

} // namespace dtopt::python
