// Moves among registers and memory.

#include "AddressMap.h"
#include "Decode.h"

#include <cstring>

namespace dtopt::ptx {

static_assert(std::endian::native == std::endian::little);

template <typename T, bool IsWrite>
static const Instruction *transfer(const Instruction &instruction,
                                   Thread &thread) {
  const Access &access = thread.program->accesses[instruction.detail];
  uint64_t address =
      (thread.operand(instruction, 0) + access.offset) & access.addressMask;
  std::byte *bytes = thread.addresses->resolve(
      instruction.detail, address, sizeof(T) * access.count, thread);
  for (uint32_t i = 0; i < access.count; ++i, bytes += sizeof(T)) {
    uint64_t &word = thread.frame[access.slots[i]];
    if constexpr (IsWrite) {
      std::memcpy(bytes, &word, sizeof(T));
    } else {
      T value;
      std::memcpy(&value, bytes, sizeof(T));
      word = toWord(value);
    }
  }
  return &instruction + 1;
}

template <typename Signed>
static Handler transferFor(const Access &access) {
  if (access.isWrite)
    return transfer<Signed, true>;
  return access.type.kind == Type::Signed
             ? transfer<Signed, false>
             : transfer<std::make_unsigned_t<Signed>, false>;
}

static Space takeSpace(Statement &statement) {
  return static_cast<Space>(
      statement.takeOneOf({"global", "shared", "local", "const", "param"})
          .value_or(-1) +
      1);
}

static void decodeAccess(Statement &statement) {
  Builder &builder = statement.builder;
  Access access{takeSpace(statement), statement.opcode == "st",
                statement.takeType()};
  std::optional<int> vector = statement.takeOneOf({"v2", "v4", "v8"});
  access.count = vector ? 2 << *vector : 1;
  // With one thread at a time and no caches, these change nothing.
  if (!statement.take("volatile") && !access.isWrite &&
      access.space == Space::Global)
    statement.take("nc");
  unsigned bytes = access.type.bytes();
  statement.require(bytes > 0 && bytes * access.count <= 32);
  statement.requireOperands(2);

  const Operand &values = statement.operand(
      access.isWrite ? 1 : 0, vector ? Operand::Vector : Operand::Plain);
  if (values.words.size() != access.count)
    fail("expected " + std::to_string(access.count) + " values");
  for (uint32_t i = 0; i < access.count; ++i)
    access.slots[i] = access.isWrite
                          ? builder.source(values.words[i], access.type)
                          : builder.destination(values.words[i]);
  const Operand &address =
      statement.operand(access.isWrite ? 0 : 1, Operand::Address);
  access.offset = address.offset;
  // Outside global memory the address may be in a register of 32 bits.
  access.addressMask = lowBits(access.space <= Space::Global ? 64 : 32);
  builder.emit(bytes == 1   ? transferFor<int8_t>(access)
               : bytes == 2 ? transferFor<int16_t>(access)
               : bytes == 4 ? transferFor<int32_t>(access)
                            : transferFor<int64_t>(access),
               {builder.source(address.words[0], kB32)},
               static_cast<int32_t>(builder.program.accesses.size()));
  builder.program.accesses.push_back(access);
}

static void decodeAddressCast(Statement &statement) {
  bool fromGeneric = statement.take("to");
  Space space = takeSpace(statement);
  statement.require(space != Space::Generic && statement.take("u64"));
  std::array<Slot, 6> slots = statement.slots(1, kB32);
  uint64_t window = windowOf(space);
  slots[2] = statement.builder.constant(fromGeneric ? -window : window);
  statement.builder.emit(runFunction<std::plus<>, uint64_t, uint64_t>, slots);
}

// The first slot is the whole, the next `Count` are its parts, and the detail
// is the width of a part.
template <int Count>
static const Instruction *pack(const Instruction &instruction, Thread &thread) {
  uint64_t whole = 0;
  for (int i = 0; i < Count; ++i)
    whole |= (thread.operand(instruction, i + 1) & lowBits(instruction.detail))
             << (i * instruction.detail);
  thread.operand(instruction, 0) = whole;
  return &instruction + 1;
}

template <int Count>
static const Instruction *unpack(const Instruction &instruction,
                                 Thread &thread) {
  uint64_t whole = thread.operand(instruction, 0);
  for (int i = 0; i < Count; ++i)
    thread.operand(instruction, i + 1) = whole >> (i * instruction.detail);
  return &instruction + 1;
}

static void decodeCopy(Statement &statement) {
  Builder &builder = statement.builder;
  Type type = statement.takeType();
  statement.requireOperands(2);
  bool packs = statement.operands[1].form == Operand::Vector;
  if (!packs && statement.operands[0].form != Operand::Vector) {
    emitFunction(statement, type, [](uint64_t a) { return a; });
    return;
  }
  const std::vector<std::string> &parts = statement.operands[packs].words;
  statement.require(type.kind == Type::Bits &&
                    (parts.size() == 2 || parts.size() == 4) &&
                    parts.size() <= type.bytes());
  Type part{Type::Bits, static_cast<uint8_t>(type.bits / parts.size())};
  std::array<Slot, 6> slots{packs ? statement.destination()
                                  : statement.source(1, type)};
  for (size_t i = 0; i < parts.size(); ++i)
    slots[i + 1] =
        packs ? builder.source(parts[i], part) : builder.destination(parts[i]);
  if (parts.size() == 2)
    builder.emit(packs ? pack<2> : unpack<2>, slots, part.bits);
  else
    builder.emit(packs ? pack<4> : unpack<4>, slots, part.bits);
}

bool decodeMove(Statement &statement) {
  const std::string &opcode = statement.opcode;
  if (opcode == "ld" || opcode == "st")
    decodeAccess(statement);
  else if (opcode == "cvta")
    decodeAddressCast(statement);
  else if (opcode == "mov")
    decodeCopy(statement);
  else if (opcode == "selp")
    emitFunction(statement, statement.takeType(),
                 [](uint64_t a, uint64_t b, bool c) { return c ? a : b; });
  else
    return false;
  return true;
}

} // namespace dtopt::ptx
