// The stand-in for BKCL. What is not known to work is refused.

#include "Machine/Group.h"
#include "Xpu/Xre.h"

#include "bkcl.h"

using namespace dtopt::standin;
using namespace dtopt::standin::xpu;

static Type typeOf(BKCLDataType type) {
  switch (type) {
  case BKCL_UINT8:
    return Type::U8;
  case BKCL_INT32:
    return Type::I32;
  case BKCL_INT64:
    return Type::I64;
  case BKCL_FLOAT16:
    return Type::F16;
  case BKCL_BFLOAT16:
    return Type::BF16;
  case BKCL_FLOAT:
    return Type::F32;
  case BKCL_FLOAT64:
    return Type::F64;
  }
  fail("unknown BKCL type ", type);
}

static Reduction reductionOf(BKCLOp op) {
  switch (op) {
  case BKCL_ADD:
    return Reduction::Sum;
  case BKCL_PRODUCT:
    return Reduction::Product;
  case BKCL_MIN:
    return Reduction::Min;
  case BKCL_MAX:
    return Reduction::Max;
  }
  fail("unknown BKCL reduction ", op);
}

static void checkKnownToWork(const Transfer &transfer) {
  if (transfer.count == 0)
    fail("unverified: a count of 0");
  if (transfer.isWithItself())
    fail("unverified: a send to oneself");
  bool hasParts =
      transfer.kind == Kind::AllGather || transfer.kind == Kind::ReduceScatter;
  if (hasParts && transfer.isInPlace())
    fail("unverified: a gather or scatter in place");
  if (setting("STAND_IN_XPU") != "legacy")
    return;
  if (transfer.type == Type::BF16)
    fail("legacy BKCL has no bf16");
  if (transfer.kind == Kind::Broadcast && transfer.type != Type::F32)
    fail("legacy BKCL broadcasts only f32");
}

static void closeGroup() {
  std::vector<Transfer> transfers = Group::ofThisThread().close();
  if (!transfers.empty())
    transfers.front().stream->enqueue(workOf(transfers));
}

template <typename Arguments, typename Body>
static BKCLResult_t callBkcl(std::string_view function,
                             const Arguments &arguments, const Body &body) {
  return callXpu(function, arguments, BKCL_RUNTIME_ERROR, [&] {
    body();
    return BKCL_SUCCESS;
  });
}

static BKCLResult_t start(std::string_view function, Transfer transfer,
                          BKCLContext_t context, XPUStream stream) {
  auto bind = [&] { return transfer.bind(context, stream); };
  return callBkcl(function, bind, [&] {
    requireOnlyStream(stream);
    checkKnownToWork(transfer);
    Group::ofThisThread().open();
    Group::ofThisThread().add(transfer);
    closeGroup();
  });
}

BKCLResult_t bkcl_get_unique_id(BKCLUniqueId *id) {
  return callBkcl(__func__, "", [&] { makeUniqueId(id->opaque); });
}

BKCLResult_t bkcl_init_rank(BKCLContext_t *context, int rank, int ranks,
                            const BKCLUniqueId *id) {
  return callBkcl(__func__, text("rank=", rank, " ranks=", ranks), [&] {
    *context = static_cast<BKCLContext_t>(
        createCommunicator(id->opaque, rank, ranks, ""));
    waitUntil([&] { return communicatorOf(*context)->haveAllJoined(); });
  });
}

BKCLResult_t bkcl_destroy_context(BKCLContext_t context) {
  return callBkcl(__func__, "", [&] { destroyCommunicator(context); });
}

BKCLResult_t bkcl_comm_abort(BKCLContext_t context) {
  return callBkcl(__func__, "", [&] { abortCommunicator(context); });
}

BKCLResult_t bkcl_group_start() {
  return callBkcl(__func__, "", [] { Group::ofThisThread().open(); });
}

BKCLResult_t bkcl_group_end() { return callBkcl(__func__, "", closeGroup); }

BKCLResult_t bkcl_all_reduce(BKCLContext_t context, const void *input,
                             void *output, size_t count, BKCLDataType type,
                             BKCLOp op, XPUStream stream) {
  return start(__func__,
               {Kind::AllReduce, addressOf(input), addressOf(output), count,
                typeOf(type), reductionOf(op)},
               context, stream);
}

BKCLResult_t bkcl_reduce(BKCLContext_t context, const void *input, void *output,
                         size_t count, BKCLDataType type, BKCLOp op, int root,
                         XPUStream stream) {
  return start(__func__,
               {Kind::Reduce, addressOf(input), addressOf(output), count,
                typeOf(type), reductionOf(op), root},
               context, stream);
}

BKCLResult_t bkcl_broadcast(BKCLContext_t context, const void *input,
                            void *output, size_t count, BKCLDataType type,
                            int root, XPUStream stream) {
  return start(__func__,
               {Kind::Broadcast, addressOf(input), addressOf(output), count,
                typeOf(type), Reduction::None, root},
               context, stream);
}

BKCLResult_t bkcl_reduce_scatter(BKCLContext_t context, const void *input,
                                 void *output, size_t count, BKCLDataType type,
                                 BKCLOp op, XPUStream stream) {
  return start(__func__,
               {Kind::ReduceScatter, addressOf(input), addressOf(output), count,
                typeOf(type), reductionOf(op)},
               context, stream);
}

BKCLResult_t bkcl_all_gather(BKCLContext_t context, const void *input,
                             size_t count, void *output, BKCLDataType type,
                             XPUStream stream) {
  return start(__func__,
               {Kind::AllGather, addressOf(input), addressOf(output), count,
                typeOf(type)},
               context, stream);
}

BKCLResult_t bkcl_all_to_all(BKCLContext_t context, const void *input,
                             size_t count, void *output, BKCLDataType type,
                             XPUStream stream) {
  return start(__func__,
               {Kind::AllToAll, addressOf(input), addressOf(output), count,
                typeOf(type)},
               context, stream);
}

BKCLResult_t bkcl_send(BKCLContext_t context, const void *input, size_t count,
                       int peer, BKCLDataType type, XPUStream stream) {
  return start(__func__,
               {Kind::Send, addressOf(input), 0, count, typeOf(type),
                Reduction::None, peer},
               context, stream);
}

BKCLResult_t bkcl_recv(BKCLContext_t context, void *output, size_t count,
                       int peer, BKCLDataType type, XPUStream stream) {
  return start(__func__,
               {Kind::Receive, 0, addressOf(output), count, typeOf(type),
                Reduction::None, peer},
               context, stream);
}
