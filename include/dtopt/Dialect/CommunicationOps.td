// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Sends, receives, collectives and batches. Included by Ops.td.

// `kind` is the op's TransferKind. The members that an op's arguments define
// are found by getTransfer() at compile time.
class Dtopt_CommunicationOp<string mnemonic, string kind, list<Trait> traits = []>
    : Dtopt_Op<mnemonic, traits # [
        DeclareOpInterfaceMethods<Dtopt_CommunicationOpInterface>,
        Dtopt_UsesSymbols, Dtopt_Effects<Dtopt_Communicates>]> {
  dag groupArgs = (ins FlatSymbolRefAttr:$group, Dtopt_Label:$label);
  dag peerArgs = (ins Optional<Index>:$peer, OptionalAttr<I64Attr>:$static_peer);
  let hasVerifier = 1;
  let extraClassDefinition = [{
    Transfer $cppClass::getTransfer() {
      return describeTransfer(*this, TransferKind::}] # kind # [{);
    }
    ::llvm::LogicalResult $cppClass::verify() { return verifyTransfer(*this); }
    ::llvm::LogicalResult
    $cppClass::verifySymbolUses(::mlir::SymbolTableCollection &symbols) {
      return verifyReference<GroupOp>(*this, getGroupAttr(), symbols);
    }
  }];
}

defvar Dtopt_KeepsType = AllTypesMatch<["input", "result"]>;

def Dtopt_AllReduceOp
    : Dtopt_CommunicationOp<"all_reduce", "AllReduce", [Dtopt_KeepsType]> {
  let summary = "Gives every member the reduction of all members' tensors";
  let description = [{
    ```mlir
    %sum = dtopt.all_reduce sum %x in @g : tensor<8xf32>
    ```

    - `mean` needs floats.
  }];
  let arguments = !con((ins Dtopt_Reduction:$reduction, Dtopt_Tensor:$input),
                       groupArgs);
  let results = (outs Dtopt_Tensor:$result);
  let assemblyFormat = "$reduction $input `in` $group attr-dict `:` type($input)";
}

def Dtopt_ReduceOp : Dtopt_CommunicationOp<"reduce", "Reduce", [Dtopt_KeepsType]> {
  let summary = "Gives the root the reduction; other members get their input";
  let description = [{
    ```mlir
    %sum = dtopt.reduce sum %x to 0 in @g : tensor<8xf32>
    ```
  }];
  let arguments = !con((ins Dtopt_Reduction:$reduction, Dtopt_Tensor:$input),
                       peerArgs, groupArgs);
  let results = (outs Dtopt_Tensor:$result);
  let assemblyFormat = [{
    $reduction $input `to` custom<Position>($peer, $static_peer) `in` $group
    attr-dict `:` type($input)
  }];
}

def Dtopt_BroadcastOp
    : Dtopt_CommunicationOp<"broadcast", "Broadcast", [Dtopt_KeepsType]> {
  let summary = "Gives every member the root's tensor";
  let description = [{
    The other members' input is ignored.

    ```mlir
    %y = dtopt.broadcast %x from %root in @g : tensor<8xf32>
    ```
  }];
  let arguments = !con((ins Dtopt_Tensor:$input), peerArgs, groupArgs);
  let results = (outs Dtopt_Tensor:$result);
  let assemblyFormat = [{
    $input `from` custom<Position>($peer, $static_peer) `in` $group attr-dict
    `:` type($input)
  }];
}

def Dtopt_AllGatherOp : Dtopt_CommunicationOp<"all_gather", "AllGather"> {
  let summary = "Concatenates the members' tensors along dimension 0";
  let description = [{
    ```mlir
    %all = dtopt.all_gather %x in @g : tensor<8xf32> -> tensor<32xf32>
    ```

    - The result's dimension 0 is the input's times the instance's size.
  }];
  let arguments = !con((ins Dtopt_Tensor:$input), groupArgs);
  let results = (outs Dtopt_Tensor:$result);
  let assemblyFormat = [{
    $input `in` $group attr-dict `:` type($input) `->` type($result)
  }];
}

def Dtopt_ReduceScatterOp
    : Dtopt_CommunicationOp<"reduce_scatter", "ReduceScatter"> {
  let summary = "Reduces, and gives each member its part of dimension 0";
  let description = [{
    ```mlir
    %part = dtopt.reduce_scatter mean %x in @g : tensor<8xf32> -> tensor<2xf32>
    ```

    - The input's dimension 0 is the result's times the instance's size.
  }];
  let arguments = !con((ins Dtopt_Reduction:$reduction, Dtopt_Tensor:$input),
                       groupArgs);
  let results = (outs Dtopt_Tensor:$result);
  let assemblyFormat = [{
    $reduction $input `in` $group attr-dict `:` type($input) `->` type($result)
  }];
}

def Dtopt_AllToAllOp
    : Dtopt_CommunicationOp<"all_to_all", "AllToAll", [Dtopt_KeepsType]> {
  let summary = "Sends part i of dimension 0 to position i";
  let description = [{
    ```mlir
    %y = dtopt.all_to_all %x in @g : tensor<8xf32>
    ```

    - The instance's size divides dimension 0.
  }];
  let arguments = !con((ins Dtopt_Tensor:$input), groupArgs);
  let results = (outs Dtopt_Tensor:$result);
  let assemblyFormat = "$input `in` $group attr-dict `:` type($input)";
}

def Dtopt_BarrierOp : Dtopt_CommunicationOp<"barrier", "Barrier"> {
  let summary = "Finishes when all members have reached it";
  let arguments = groupArgs;
  let assemblyFormat = "`in` $group attr-dict";
}

def Dtopt_SendOp : Dtopt_CommunicationOp<"send", "Send"> {
  let summary = "Sends a tensor to one member";
  let description = [{
    Sends are not buffered: a send finishes together with its receive.

    ```mlir
    dtopt.send %x to %next in @g {label = "activation"} : tensor<8xf32>
    ```
  }];
  let arguments = !con((ins Dtopt_Tensor:$input), peerArgs, groupArgs);
  let assemblyFormat = [{
    $input `to` custom<Position>($peer, $static_peer) `in` $group attr-dict `:`
    type($input)
  }];
}

def Dtopt_RecvOp
    : Dtopt_CommunicationOp<"recv", "Recv", [AttrSizedOperandSegments]> {
  let summary = "Receives a tensor from one member";
  let description = [{
    ```mlir
    %x = dtopt.recv from 0 in @g {label = "activation"} : tensor<8xf32>
    %y = dtopt.recv from 0 in @g sizes [%tokens] : tensor<?x768xf32>
    ```

    - `sizes` has an `index` for each dynamic dimension. Without it, those
      dimensions are the sender's.
  }];
  let arguments = !con(peerArgs, groupArgs, (ins Variadic<Index>:$sizes));
  let results = (outs Dtopt_Tensor:$result);
  let assemblyFormat = [{
    `from` custom<Position>($peer, $static_peer) `in` $group
    (`sizes` ` ` `[` $sizes^ `]`)? attr-dict `:` type($result)
  }];
}

def Dtopt_ExpectSizeOp
    : Dtopt_Op<"expect_size", [MemoryEffects<Dtopt_Communicates>]> {
  let summary = "Fails the call at run time unless two sizes are equal (internal)";
  let arguments = (ins Index:$own, Index:$other);
  let assemblyFormat = "$own `,` $other attr-dict";
}

def Dtopt_StartOp : Dtopt_Op<"start", [
    SingleBlockImplicitTerminator<"::dtopt::YieldOp">, NoRegionArguments,
    Dtopt_Effects<Dtopt_Communicates>]> {
  let summary = "Starts a batch of communication without waiting for it";
  let description = [{
    All ops of a batch can make progress at once.

    ```mlir
    %pending = dtopt.start {
      dtopt.send %x to %next in @g : tensor<8xf32>
      %y = dtopt.recv from %prev in @g : tensor<8xf32>
      dtopt.yield %y : tensor<8xf32>
    } : !dtopt.future<tensor<8xf32>>
    ```

    - The body holds only communication ops, which do not use each other's
      results.
    - It yields results of those ops, with the types that the future lists.
  }];
  let arguments = (ins Dtopt_Label:$label);
  let results = (outs Dtopt_FutureType:$future);
  let regions = (region SizedRegion<1>:$batch);
  let assemblyFormat = "$batch attr-dict `:` qualified(type($future))";
  let hasRegionVerifier = 1;
}

def Dtopt_YieldOp : Dtopt_Op<"yield", [Pure, Terminator]> {
  let summary = "Yields the results of a batch, or of a map for one element";
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins), [{ /* yields nothing */ }]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 1;
}

def Dtopt_WaitOp : Dtopt_Op<"wait", [Dtopt_Effects<Dtopt_Communicates>]> {
  let summary = "Waits for a batch and gives its results";
  let description = [{
    ```mlir
    %y = dtopt.wait %pending : !dtopt.future<tensor<8xf32>>
    ```

    - When [bufferized](../embedding.md#bufferization), its results follow the
      future's type, as in `-> memref<8xf32>`.
  }];
  let arguments = (ins Dtopt_FutureType:$future, Dtopt_Label:$label);
  let results = (outs Variadic<Dtopt_Tensor>:$values);
  let assemblyFormat = [{
    $future attr-dict `:` custom<AwaitedTypes>(type($future), type($values))
  }];
  let hasVerifier = 1;
}
