// The optimizers. Included by Ops.td.

class Dtopt_UpdateRuleOp<string mnemonic, list<string> overrides = []>
    : Dtopt_DeclarationOp<mnemonic, [
        DeclareOpInterfaceMethods<Dtopt_UpdateRuleOpInterface,
                                  overrides # ["getSettings"]>]> {
  let assemblyFormat = "$sym_name attr-dict";
}

def Dtopt_SgdOp : Dtopt_UpdateRuleOp<"sgd"> {
  let summary = "Stochastic gradient descent with momentum";
  let description = [{
    ```text
    d = g + weight_decay·w
    m = momentum·m + (t = 1 ? d : (1 − dampening)·d)
    w = w − lr·(nesterov ? d + momentum·m : m)
    ```

    Without momentum it keeps no state, and m is d. A host can change `weight_decay`
    between steps, and unless the momentum is 0 here, `momentum` and `dampening`.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Dtopt_Number<"0.0">:$momentum,
                       Dtopt_Number<"0.0">:$weight_decay,
                       Dtopt_Flag<"false">:$nesterov, Dtopt_Number<"0.0">:$dampening);
  let useCustomPropertiesEncoding = 1;
}

def Dtopt_AdamWOp : Dtopt_UpdateRuleOp<"adamw"> {
  let summary = "Adam with decoupled weight decay";
  let description = [{
    ```text
    m = β₁m + (1−β₁)g
    v = β₂v + (1−β₂)g²
    w = w·(1 − lr·weight_decay) − lr/(1−β₁ᵗ) · m / (√v/√(1−β₂ᵗ) + eps)
    ```

    `t` counts the parameter's steps from 1. The betas lie in [0, 1). With `amsgrad`,
    the last line uses the largest v so far. A host can change all four numbers
    between steps.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Dtopt_Number<"0.9">:$beta1,
                       Dtopt_Number<"0.999">:$beta2, Dtopt_Number<"1.0e-8">:$eps,
                       Dtopt_Number<"0.01">:$weight_decay,
                       Dtopt_Flag<"false">:$amsgrad);
  let useCustomPropertiesEncoding = 1;
}

def Dtopt_MuonOp : Dtopt_UpdateRuleOp<"muon", ["getOrthogonalization"]> {
  let summary = "Momentum, orthogonalized by Newton-Schulz iteration";
  let description = [{
    ```text
    m = μm + (1−μ)g
    u = nesterov ? (1−μ)g + μm : m
    for each matrix U of u, with R rows and C columns:
      X = U / max(‖U‖_F, eps), transposed so that it has no more rows than columns
      `steps` times, with the next (a, b, c):   A = XXᵀ;   X = aX + (bA + cA²)X
      W = W·(1 − lr·weight_decay) − lr·extra_scale·s·X   (transposed back)
    ```

    A 3D parameter is a stack of matrices along dimension 0. With more
    dimensions it is one matrix, dimension 0 by the rest. A host can change
    `momentum` and `weight_decay` between steps.

    | Attribute | Meaning |
    |---|---|
    | `scale` | s is √max(1, R/C) for `"aspect"`, √(R/C) for `"spectral"`, and 0.2·√max(R, C) for `"match_adamw"`. |
    | `input_major` | Swaps R and C in s, for weights stored as [in, out]. |
    | `coefficients` | `"simple"` (the default), `"quintic"`, `"polar_express"`, or a list of `[a, b, c]`. The last triple repeats. |
    | `iteration_type` | The type of the products' operands; sums are f32 or wider. The compute type by default. |
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Dtopt_Number<"0.95">:$momentum,
                       Dtopt_Flag<"true">:$nesterov,
                       Dtopt_Number<"0.1">:$weight_decay,
                       Dtopt_Number<"1.0e-7">:$eps, Dtopt_Integer<"5">:$steps,
                       Dtopt_CheckedAttr<"name or list of triples">:$coefficients,
                       Dtopt_Defaulted<"string", "::llvm::StringRef", "\"aspect\"">:$scale,
                       Dtopt_Number<"1.0">:$extra_scale,
                       Dtopt_Flag<"false">:$input_major,
                       Dtopt_Optional<"float type", "::mlir::TypeAttr">:$iteration_type);
}
