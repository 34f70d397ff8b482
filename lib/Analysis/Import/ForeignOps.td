// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The ops that stand for other dialects' in the verifier's copy of a module.
// They are never parsed or printed.

include "dtopt/Dialect/Dialect.td"
include "dtopt/Dialect/Interfaces.td"

def Foreign_Dialect : Dialect {
  let name = "dtforeign";
  let cppNamespace = "::dtopt::foreign";
}

class Foreign_Op<string mnemonic, list<Trait> traits = []>
    : Op<Foreign_Dialect, mnemonic, traits>;

def Foreign_TransferOp : Foreign_Op<"transfer", [
    AttrSizedOperandSegments, MemoryEffects<Dtopt_Communicates>,
    DeclareOpInterfaceMethods<Dtopt_CommunicationOpInterface>]> {
  let summary = "A send, a receive or a collective";
  let description = [{
    Matched collectives must have one `written_as` and one `variant`, so `kind`
    says only whether there is a root and whether all get the same result. A
    message with a `tag` matches those of that tag, and waits in no queue.
  }];
  let arguments = (ins StrAttr:$written_as, I64Attr:$kind,
                       FlatSymbolRefAttr:$group, StrAttr:$variant,
                       Optional<AnyRankedTensor>:$input, Optional<Index>:$peer,
                       Optional<AnySignlessIntegerOrIndex>:$tag);
  let results = (outs Optional<AnyRankedTensor>:$result);
}

def Foreign_UnprovenOp : Foreign_Op<"unproven"> {
  let summary = "Communication whose partners are not known";
  let arguments = (ins StrAttr:$written_as, StrAttr:$reason);
}

def Foreign_LocalOp : Foreign_Op<"local", [Pure]> {
  let summary = "A value of each instance of a group, or without one of each rank";
  let arguments = (ins OptionalAttr<FlatSymbolRefAttr>:$group);
  let results = (outs AnyType);
}

def Foreign_OpaqueOp : Foreign_Op<"opaque", [Pure]> {
  let summary = "A value of which nothing is known";
  let results = (outs AnyType);
}

def Foreign_UnusedOp : Foreign_Op<"unused", [Pure]> {
  let summary = "A value that is never read";
  let results = (outs AnyType);
}

def Foreign_CastOp : Foreign_Op<"cast", [Pure]> {
  let summary = "The same value in another type";
  let arguments = (ins AnyType:$value);
  let results = (outs AnyType);
}

def Foreign_PartOp : Foreign_Op<"part", [Pure]> {
  let summary = "The shard of a tensor that `choice` decides";
  let arguments = (ins AnyType:$whole, AnyType:$choice);
  let results = (outs AnyType);
}
