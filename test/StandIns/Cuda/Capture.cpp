#include "Cuda/Capture.h"

#include <thread>

namespace dtopt::standin::cuda {

struct Capture {
  CUresult invalidate(CUresult reason) {
    isInvalid = true;
    return reason;
  }

  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  Graph graph;
  bool isInvalid = false, hasEnded = false;
};

namespace {

using NodeKind = Graph::Node::Kind;

/// A stream's part in a capture.
struct Lane {
  std::shared_ptr<Capture> capture;
  size_t index;
  Clock clock;
};
using Lanes = std::map<Stream *, Lane>;

Lane *laneOf(Stream &stream) {
  auto found = the<Lanes>().find(&stream);
  return found == the<Lanes>().end() ? nullptr : &found->second;
}

CUresult append(const Lane &lane, NodeKind kind, const Work &work = {},
                size_t record = 0) {
  lane.capture->graph.nodes.push_back({kind, lane.index, work, record});
  return lane.capture->isInvalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                 : CUDA_SUCCESS;
}

} // namespace

CUresult submit(Stream &stream, const Work &work) {
  Lane *lane = laneOf(stream);
  if (!lane) {
    stream.enqueue(work);
    return CUDA_SUCCESS;
  }
  for (const Access &access : work.accesses)
    checkAccess(access, stream.device);
  lane->clock.tick(lane->index);
  return append(*lane, NodeKind::Run, work);
}

CUresult record(Stream &stream, Event &event) {
  Lane *lane = laneOf(stream);
  if (!lane) {
    event = {event.hasTiming, stream.mark()};
    return CUDA_SUCCESS;
  }
  event = {event.hasTiming, nullptr, lane->capture,
           lane->capture->graph.nodes.size(), lane->clock};
  return append(*lane, NodeKind::Record);
}

CUresult wait(Stream &stream, const Event &event) {
  Lane *lane = laneOf(stream);
  if (!event.capture) {
    if (event.mark && lane)
      return lane->capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (event.mark)
      stream.waitFor(event.mark);
    return CUDA_SUCCESS;
  }
  Capture &capture = *event.capture;
  if (capture.hasEnded)
    return lane ? lane->capture->invalidate(CUDA_ERROR_CAPTURED_EVENT)
                : CUDA_ERROR_CAPTURED_EVENT;
  if (lane && lane->capture != event.capture)
    return lane->capture->invalidate(
        capture.invalidate(CUDA_ERROR_STREAM_CAPTURE_MERGE));
  if (&stream == &Stream::of(nullptr))
    return capture.invalidate(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!lane) {
    lane = &(the<Lanes>()[&stream] = {event.capture, capture.graph.lanes++});
    lane->clock.tick(lane->index);
  }
  lane->clock.join(event.clock);
  return append(*lane, NodeKind::Wait, {}, event.node);
}

CUresult beginCapture(Stream &stream, CUstreamCaptureMode mode) {
  if (&stream == &Stream::of(nullptr))
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (laneOf(stream))
    return CUDA_ERROR_ILLEGAL_STATE;
  the<Lanes>()[&stream] = {std::make_shared<Capture>(Capture{mode}), 0};
  return CUDA_SUCCESS;
}

CUresult endCapture(Stream &stream, Graph &graph) {
  if (!laneOf(stream))
    return CUDA_ERROR_ILLEGAL_STATE;
  Lane origin = *laneOf(stream);
  Capture &capture = *origin.capture;
  if (origin.index != 0)
    return capture.invalidate(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      capture.thread != std::this_thread::get_id())
    return capture.invalidate(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);

  bool isJoined = true;
  std::erase_if(the<Lanes>(), [&](const auto &entry) {
    const Lane &lane = entry.second;
    if (lane.capture != origin.capture)
      return false;
    isJoined &= origin.clock[lane.index] == lane.clock[lane.index];
    return true;
  });
  capture.hasEnded = true;
  graph = std::move(capture.graph);
  if (capture.isInvalid)
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return isJoined ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

CUstreamCaptureStatus captureStatus(Stream &stream) {
  Lane *lane = laneOf(stream);
  if (!lane)
    return CU_STREAM_CAPTURE_STATUS_NONE;
  return lane->capture->isInvalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                  : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

CUstreamCaptureMode &threadsCaptureMode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

CUresult refuseInCapture() {
  CUresult status = CUDA_SUCCESS;
  for (auto &[stream, lane] : the<Lanes>()) {
    Capture &capture = *lane.capture;
    // From the strictest mode to the loosest.
    CUstreamCaptureMode mode = std::max(capture.mode, threadsCaptureMode());
    if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        (mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL &&
         capture.thread == std::this_thread::get_id()))
      status = capture.invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  return status;
}

CUresult refuseIfCaptured(Stream &stream) {
  Lane *lane = laneOf(stream);
  return lane ? lane->capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
              : CUDA_SUCCESS;
}

CUresult refuseIfCaptured(const Event &event) {
  return event.capture ? event.capture->invalidate(CUDA_ERROR_CAPTURED_EVENT)
                       : CUDA_SUCCESS;
}

} // namespace dtopt::standin::cuda
