// The driver's functions that capture and replay graphs.

#include "Cuda/Capture.h"

using namespace dtopt::standin;
using namespace dtopt::standin::cuda;

namespace {

struct Executable {
  static constexpr const char *kName = "executable graph";

  /// Replays the calls, so that work is ordered only as the capture ordered it.
  void launch(Stream &origin) {
    lanes.front() = &origin;
    if (lastLaunch)
      origin.waitFor(lastLaunch);
    std::vector<MarkRef> marks(graph.nodes.size());
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const Graph::Node &node = graph.nodes[i];
      Stream &lane = *lanes[node.lane];
      if (node.kind == Graph::Node::Kind::Run)
        lane.enqueue(node.work);
      else if (node.kind == Graph::Node::Kind::Record)
        marks[i] = lane.mark();
      else
        lane.waitFor(marks[node.record]);
    }
    lastLaunch = origin.mark();
  }

  Graph graph;
  std::vector<Stream *> lanes;
  MarkRef lastLaunch;
};

} // namespace

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return callInContext(__func__, describe(stream),
                       [&] { return beginCapture(Stream::of(stream), mode); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *result) {
  return callInContext(__func__, describe(stream), [&] {
    Graph graph;
    *result = nullptr;
    if (CUresult error = endCapture(Stream::of(stream), graph))
      return error;
    all<Graph>().add(result, std::move(graph));
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return callInContext(__func__, describe(stream), [&] {
    *status = captureStatus(Stream::of(stream));
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph graph,
                                     unsigned long long flags) {
  return callInContext(__func__, "", [&] {
    Executable executable{all<Graph>()[graph], {nullptr}};
    while (executable.lanes.size() < executable.graph.lanes)
      executable.lanes.push_back(&Stream::create());
    all<Executable>().add(result, std::move(executable));
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return callInContext(__func__, describe(stream), [&] {
    if (CUresult error = refuseIfCaptured(Stream::of(stream)))
      return error;
    all<Executable>()[executable].launch(Stream::of(stream));
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return callInContext(__func__, "", [&] {
    all<Executable>().remove(executable);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return callInContext(__func__, "", [&] {
    all<Graph>().remove(graph);
    return CUDA_SUCCESS;
  });
}
