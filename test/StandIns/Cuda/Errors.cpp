// Names and descriptions of the codes that the driver's stand-in returns.

#include "Cuda/Driver.h"

using namespace dtopt::standin;

namespace {

struct Error {
  CUresult code;
  const char *name, *description;
};

#define ENTRY(code, description) {code, #code, description}
constexpr Error kErrors[] = {
    ENTRY(CUDA_SUCCESS, "no error"),
    ENTRY(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ENTRY(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ENTRY(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded"),
    ENTRY(CUDA_ERROR_NO_DEVICE, "there is no CUDA device"),
    ENTRY(CUDA_ERROR_INVALID_DEVICE, "no such device"),
    ENTRY(CUDA_ERROR_INVALID_CONTEXT, "there is no context"),
    ENTRY(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context was released"),
    ENTRY(CUDA_ERROR_INVALID_PTX, "the PTX does not compile"),
    ENTRY(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    ENTRY(CUDA_ERROR_ILLEGAL_STATE, "not allowed in this state"),
    ENTRY(CUDA_ERROR_NOT_FOUND, "no such symbol"),
    ENTRY(CUDA_ERROR_NOT_READY, "the work is not finished"),
    ENTRY(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed in a capture"),
    ENTRY(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has failed"),
    ENTRY(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    ENTRY(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began it"),
    ENTRY(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream was not joined"),
    ENTRY(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event is not captured"),
    ENTRY(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the null stream cannot join"),
    ENTRY(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began it"),
    ENTRY(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture"),
    ENTRY(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef ENTRY

CUresult lookUp(std::string_view function, CUresult code,
                const char *Error::*field, const char **result) {
  *result = nullptr;
  return call(function, "", CUDA_ERROR_UNKNOWN, [&] {
    for (const Error &error : kErrors)
      if (error.code == code)
        *result = error.*field;
    return *result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

} // namespace

CUresult cuGetErrorName(CUresult code, const char **name) {
  return lookUp(__func__, code, &Error::name, name);
}

CUresult cuGetErrorString(CUresult code, const char **description) {
  return lookUp(__func__, code, &Error::description, description);
}
