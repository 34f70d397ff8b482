#include "Xpu/Launch.h"

using namespace dtopt::standin;
using namespace dtopt::standin::xpu;
namespace api = baidu::xpu::api;

/// The device of each live context.
using Contexts = std::map<const Context *, int>;

static void checkContext(const Context *context) {
  auto found = the<Contexts>().find(context);
  if (found == the<Contexts>().end())
    fail("destroyed or unknown XDNN context");
  requireCurrent(found->second, "XDNN context");
}

Context *api::create_context() {
  return callXpu<Context *>(__func__, "", nullptr, [] {
    auto *context = new Context;
    the<Contexts>()[context] = currentDevice();
    return context;
  });
}

void api::destroy_context(Context *context) {
  callXpu(__func__, "", RUNTIME_ERROR, [&] {
    checkContext(context);
    the<Contexts>().erase(context);
    delete context;
    return SUCCESS;
  });
}

int xpu::launch(std::string_view function, Context *context,
                const std::string &arguments,
                const std::function<Work()> &prepare) {
  auto describeCall = [&] {
    checkContext(context);
    return arguments + ' ' + describe(context->xpu_stream);
  };
  return callXpu(function, describeCall, api::RUNTIME_ERROR, [&] {
    Stream &stream = Stream::of(context->xpu_stream);
    requireOnlyStream(context->xpu_stream);
    stream.enqueue(prepare());
    return api::SUCCESS;
  });
}

void xpu::checkOverlaps(const Accesses &accesses, InPlace inPlace) {
  for (size_t i = 0; i < accesses.size(); ++i)
    for (const Access &other : std::span(accesses).first(i)) {
      const Access &access = accesses[i];
      bool isAllowed =
          inPlace == InPlace::Allowed && access.begin == other.begin &&
          access.size == other.size && access.isWrite != other.isWrite;
      if (access.conflictsWith(other) && !isAllowed)
        fail("overlap of a kernel's result with another argument");
    }
}
