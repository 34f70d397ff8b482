"""The structures of include/dtopt-c, as far as the check reads them."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
)

VERSION = 1
# dtopt_dtype's names and sizes, in its order.
TYPES = ["f16", "bf16", "f32", "f64", "i1", "i8", "i32", "i64"]
SIZES = [2, 2, 4, 8, 1, 1, 4, 8]


class TensorType(Structure):
    _fields_ = (
        ("type", c_int),
        ("dimensions", c_size_t),
        ("shape", POINTER(c_int64)),
        ("elements", c_int64),
    )


class Param(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("tensor", TensorType),
        ("data", c_void_p),
        ("gradient", c_void_p),
        ("gradient_type", c_int),
    )


class Value(Structure):
    _fields_ = (("tensor", TensorType), ("uniform", c_char_p), ("is_on_device", c_int))


class Signature(Structure):
    _fields_ = (
        ("argument_count", c_size_t),
        ("result_count", c_size_t),
        ("arguments", POINTER(POINTER(Value))),
        ("results", POINTER(POINTER(Value))),
    )


Copy = CFUNCTYPE(c_char_p, c_void_p, c_void_p, c_void_p, c_size_t)


class Device(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("self", c_void_p),
        ("kind", c_int),
        ("select", CFUNCTYPE(c_char_p, c_void_p, c_int64)),
        ("allocate", CFUNCTYPE(c_char_p, c_void_p, c_size_t, POINTER(c_void_p))),
        ("release", CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)),
        ("zero", c_void_p),
        ("copy", Copy),
        ("copy_to_host", Copy),
        ("copy_from_host", Copy),
        ("launch", c_void_p),
        ("multiply", c_void_p),
        ("synchronize", CFUNCTYPE(c_char_p, c_void_p)),
    )


Share = CFUNCTYPE(c_void_p, c_void_p, POINTER(c_int64), c_size_t, c_void_p, c_size_t)


class Rendezvous(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("self", c_void_p),
        ("rank", c_int64),
        ("world_size", c_int64),
        ("share", Share),
    )
