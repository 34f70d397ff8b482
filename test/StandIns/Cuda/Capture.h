// Puts work and events on a stream, or into the graph that it is capturing.

#ifndef DTOPT_TEST_STANDINS_CUDA_CAPTURE_H
#define DTOPT_TEST_STANDINS_CUDA_CAPTURE_H

#include "Cuda/Driver.h"

namespace dtopt::standin::cuda {

/// What each stream of a capture did, in the order of the calls. Lane 0 is the
/// stream that began it.
struct Graph {
  static constexpr const char *kName = "graph";

  struct Node {
    enum class Kind { Run, Record, Wait } kind;
    size_t lane;
    Work work;
    /// The index of the node that a wait is for.
    size_t record = 0;
  };
  std::vector<Node> nodes;
  size_t lanes = 1;
};

struct Capture;

/// As it was last recorded: with a mark, in a capture, or never.
struct Event {
  static constexpr const char *kName = "event";

  bool hasTiming = false;
  MarkRef mark;
  std::shared_ptr<Capture> capture;
  size_t node = 0;
  /// Over the capture's lanes.
  Clock clock;
};

CUresult submit(Stream &stream, const Work &work);
CUresult record(Stream &stream, Event &event);
CUresult wait(Stream &stream, const Event &event);

CUresult beginCapture(Stream &stream, CUstreamCaptureMode mode);
CUresult endCapture(Stream &stream, Graph &graph);
CUstreamCaptureStatus captureStatus(Stream &stream);
CUstreamCaptureMode &threadsCaptureMode();

// Each of these is an error if it meets a capture, and then invalidates it.

/// For a call that allocates, frees or synchronizes.
CUresult refuseInCapture();
CUresult refuseIfCaptured(Stream &stream);
CUresult refuseIfCaptured(const Event &event);

} // namespace dtopt::standin::cuda

#endif // DTOPT_TEST_STANDINS_CUDA_CAPTURE_H
