// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Ops on parameters and gradients. Included by Ops.td.

// `action` initializes the op's GradientAction.
class Dtopt_GradientOp<string mnemonic, code action, list<MemoryEffect> effects>
    : Dtopt_Op<mnemonic, [DeclareOpInterfaceMethods<Dtopt_GradientOpInterface>,
                          Dtopt_UsesSymbols, Dtopt_Effects<effects>]> {
  let extraClassDefinition = [{
    GradientAction $cppClass::getAction() { return {}] # action # [{}; }
    ::llvm::LogicalResult
    $cppClass::verifySymbolUses(::mlir::SymbolTableCollection &symbols) {
      return verifyGradientTargets(*this, symbols);
    }
  }];
}

// What its items name is checked with the op's other symbol uses.
def Dtopt_Targets : OptionalAttr<ArrayAttr> {
  let summary = "parameters and colors";
}

def Dtopt_ReadOp : Dtopt_Op<"read", [
    Dtopt_UsesSymbols, Dtopt_Effects<[MemRead<Dtopt_Parameters>]>]> {
  let summary = "A parameter's current value";
  let description = [{
    A later step does not change the result.

    ```mlir
    %w = dtopt.read @w : tensor<64x64xbf16>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$param);
  let results = (outs Dtopt_Tensor:$value);
  let assemblyFormat = "$param attr-dict `:` type($value)";
}

def Dtopt_AccumulateOp : Dtopt_GradientOp<"accumulate",
    "GradientVerb::Accumulate, getParamAttr()", Dtopt_ChangesGradients> {
  let summary = "Adds to this rank's local gradient";
  let description = [{
    ```mlir
    dtopt.accumulate @w, %g : tensor<64x64xf32>
    ```

    - The tensor has the parameter's shape, and f16, bf16, f32 or f64 elements.
    - The parameter is not frozen.
  }];
  let arguments = (ins FlatSymbolRefAttr:$param, Dtopt_Tensor:$gradient);
  let assemblyFormat = "$param `,` $gradient attr-dict `:` type($gradient)";
}

def Dtopt_RescaleOp : Dtopt_Op<"rescale", [
    Dtopt_UsesSymbols, Dtopt_Effects<[MemWrite<Dtopt_Gradients>]>]> {
  let summary = "Makes the next step scale a parameter's new value, block by block";
  let description = [{
    The factors apply to the master copy too, in the rule's last loop, so they cost
    no communication. They replace any earlier ones, and become 1 again when the
    parameter's gradient is zeroed. [QK-clip](../library.md#qk-clip) is built on this.

    ```mlir
    dtopt.rescale @query by %factors : tensor<12xf64>
    ```

    - There are as many factors as the parameter's `rescale` says.
    - Replicas give the same factors.
  }];
  let arguments = (ins FlatSymbolRefAttr:$param, Dtopt_Tensor:$factors);
  let assemblyFormat = "$param `by` $factors attr-dict `:` type($factors)";
}

def Dtopt_SyncGradsOp : Dtopt_GradientOp<"sync_grads",
    "GradientVerb::Sync, getTargetsAttr()",
    Dtopt_ChangesGradients # Dtopt_Communicates> {
  let summary = "Sums gradients over their replicas, and divides by the color's divisor";
  let description = [{
    ```mlir
    dtopt.sync_grads
    dtopt.sync_grads of [@w, @experts]
    ```
  }];
  let arguments = (ins Dtopt_Targets:$targets);
  let assemblyFormat = "(`of` $targets^)? attr-dict";
}

def Dtopt_GradNormOp : Dtopt_GradientOp<"grad_norm",
    "GradientVerb::Norm, getTargetsAttr()",
    [MemRead<Dtopt_Gradients>] # Dtopt_Communicates> {
  let summary = "The L2 norm of the synced gradients of the whole mesh";
  let description = [{
    Each distinct element counts once, and the norm is not finite if any element
    is not. All ranks take part and get the same value.

    ```mlir
    %norm = dtopt.grad_norm : f32
    ```
  }];
  let arguments = (ins Dtopt_Targets:$targets);
  let results = (outs Dtopt_Float:$norm);
  let assemblyFormat = "(`of` $targets^)? attr-dict `:` type($norm)";
}

def Dtopt_ScaleGradsOp : Dtopt_GradientOp<"scale_grads",
    "GradientVerb::Scale, getTargetsAttr(), getOperation()->getOperands()",
    Dtopt_ChangesGradients> {
  let summary = "Scales this rank's gradients";
  let description = [{
    Before the sync the factor may differ by rank. After it, replicas must use
    the same factor, which is applied in the compute type.

    ```mlir
    dtopt.scale_grads %clip of [@dense] : f32
    ```
  }];
  let arguments = (ins Dtopt_Float:$factor, Dtopt_Targets:$targets);
  let assemblyFormat = "$factor (`of` $targets^)? attr-dict `:` type($factor)";
}

def Dtopt_StepOp : Dtopt_GradientOp<"step",
    "GradientVerb::Step, getOptimizerAttr(), getRates()",
    [MemRead<Dtopt_Gradients>] # Dtopt_ChangesParameters # Dtopt_Communicates> {
  let summary = "Updates an optimizer's parameters from their synced gradients";
  let description = [{
    ```mlir
    dtopt.step @adam lr %lr : f32
    ```

    - The learning rate is a float, or a tensor of one float.
    - The form with an f32 and an f64 rate is internal: one for each compute
      type among the optimizer's parameters.
  }];
  let arguments = (ins FlatSymbolRefAttr:$optimizer,
                       Variadic<Dtopt_Rate>:$rates);
  let assemblyFormat = "$optimizer `lr` $rates attr-dict `:` type($rates)";
  let hasVerifier = 1;
}

def Dtopt_ZeroGradsOp : Dtopt_GradientOp<"zero_grads",
    "GradientVerb::Zero, getTargetsAttr()", [MemWrite<Dtopt_Gradients>]> {
  let summary = "Zeroes gradients, which are then local again";
  let arguments = (ins Dtopt_Targets:$targets);
  let assemblyFormat = "(`of` $targets^)? attr-dict";
}
