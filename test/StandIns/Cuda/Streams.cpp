// The driver's functions for streams and events.

#include "Cuda/Capture.h"

using namespace dtopt::standin;
using namespace dtopt::standin::cuda;

static std::string describe(CUevent event) {
  return text("event=", numberOf(event));
}

static CUresult createStream(CUstream *stream) {
  *stream = static_cast<CUstream>(Stream::createHandle());
  return CUDA_SUCCESS;
}

template <typename Awaited>
static CUresult mayWaitFor(Awaited &awaited) {
  CUresult status = refuseIfCaptured(awaited);
  return status == CUDA_SUCCESS ? refuseInCapture() : status;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return callInContext(__func__, "", [&] { return createStream(stream); });
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags,
                                    int priority) {
  return callInContext(__func__, text("priority=", priority),
                       [&] { return createStream(stream); });
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return callInContext(__func__, "", [&] {
    if (least)
      *least = 0;
    if (greatest)
      *greatest = -5;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return callInContext(__func__, describe(stream), [&] {
    CUresult status = refuseIfCaptured(Stream::of(stream));
    Stream::destroyHandle(stream);
    return status;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return callInContext(__func__, describe(stream), [&] {
    if (CUresult error = mayWaitFor(Stream::of(stream)))
      return error;
    Stream::of(stream).synchronize();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return callInContext(__func__, describe(stream), [&] {
    if (CUresult error = mayWaitFor(Stream::of(stream)))
      return error;
    return Stream::of(stream).poll() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return callInContext(__func__, describe(stream) + ' ' + describe(event), [&] {
    if (flags)
      fail("unsupported flags of a wait");
    return wait(Stream::of(stream), all<Event>()[event]);
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return callInContext(__func__, "", [&] {
    all<Event>().add(event, {!(flags & CU_EVENT_DISABLE_TIMING)});
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return callInContext(__func__, describe(event), [&] {
    all<Event>().remove(event);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return callInContext(__func__, describe(event) + ' ' + describe(stream), [&] {
    return record(Stream::of(stream), all<Event>()[event]);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return callInContext(__func__, describe(event), [&] {
    if (CUresult error = mayWaitFor(all<Event>()[event]))
      return error;
    if (MarkRef mark = all<Event>()[event].mark)
      synchronize(*mark);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent event) {
  return callInContext(__func__, describe(event), [&] {
    if (CUresult error = mayWaitFor(all<Event>()[event]))
      return error;
    MarkRef mark = all<Event>()[event].mark;
    if (mark && !mark->isReached)
      advanceAll();
    return !mark || mark->isReached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return callInContext(__func__, "", [&] {
    std::swap(*mode, threadsCaptureMode());
    return CUDA_SUCCESS;
  });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return callInContext(__func__, "", [&] {
    const Event &first = all<Event>()[start], &last = all<Event>()[end];
    for (const Event *event : {&first, &last}) {
      if (CUresult error = refuseIfCaptured(*event))
        return error;
      if (!event->hasTiming || !event->mark)
        return CUDA_ERROR_INVALID_HANDLE;
      if (!hostHasSeen(*event->mark))
        return CUDA_ERROR_NOT_READY;
    }
    *milliseconds = std::chrono::duration<float, std::milli>(last.mark->time -
                                                             first.mark->time)
                        .count();
    return CUDA_SUCCESS;
  });
}

// Drivers before CUDA 12.8 have only the plain name.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start,
                                       CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}
#endif
