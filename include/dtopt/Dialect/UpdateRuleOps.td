// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The built-in optimizers. Included by Ops.td.

class Dtopt_UpdateRuleOp<string mnemonic, list<string> overrides = []>
    : Dtopt_DeclarationOp<mnemonic, [
        DeclareOpInterfaceMethods<Dtopt_UpdateRuleOpInterface,
                                  overrides # ["getSettings", "takesWholeTensors"]>]> {
  let assemblyFormat = "$sym_name attr-dict";
  let extraClassDefinition = [{
    bool $cppClass::takesWholeTensors() { return true; }
    ::llvm::SmallVector<::mlir::Value> $cppClass::buildScalars(
        ::mlir::ImplicitLocOpBuilder &, ::mlir::Value lr, ::mlir::Value step,
        ::mlir::ValueRange settings) {
      ::llvm::SmallVector<::mlir::Value> scalars = {lr, step};
      ::llvm::append_range(scalars, settings);
      return scalars;
    }
    ::llvm::LogicalResult $cppClass::verify() { return verifyDeclaration(*this); }
  }];
}

// The options that every built-in optimizer has; see docs/library.md.
defvar Dtopt_RuleOptions = (ins Dtopt_Flag<"false">:$cautious,
                                Dtopt_Flag<"false">:$hyperball);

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
  let arguments = !con((ins SymbolNameAttr:$sym_name, Dtopt_Number<"0.0">:$momentum,
                            Dtopt_Number<"0.0">:$weight_decay,
                            Dtopt_Flag<"false">:$nesterov, Dtopt_Number<"0.0">:$dampening),
                       Dtopt_RuleOptions);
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
  let arguments = !con((ins SymbolNameAttr:$sym_name, Dtopt_Fraction<"0.9">:$beta1,
                            Dtopt_Fraction<"0.999">:$beta2, Dtopt_Number<"1.0e-8">:$eps,
                            Dtopt_Number<"0.01">:$weight_decay,
                            Dtopt_Flag<"false">:$amsgrad),
                       Dtopt_RuleOptions);
  let useCustomPropertiesEncoding = 1;
}

def Dtopt_LionOp : Dtopt_UpdateRuleOp<"lion"> {
  let summary = "Lion: steps by the sign of the momentum";
  let description = [{
    ```text
    w = w·(1 − lr·weight_decay) − lr·sign(β₁m + (1−β₁)g)
    m = β₂m + (1−β₂)g
    ```

    A host can change all three numbers between steps.
  }];
  let arguments = !con((ins SymbolNameAttr:$sym_name, Dtopt_Fraction<"0.9">:$beta1,
                            Dtopt_Fraction<"0.99">:$beta2,
                            Dtopt_Number<"0.0">:$weight_decay),
                       Dtopt_RuleOptions);
}

def Dtopt_LambOp : Dtopt_UpdateRuleOp<"lamb"> {
  let summary = "LAMB: Adam, with each matrix's step scaled by a trust ratio";
  let description = [{
    ```text
    m = β₁m + (1−β₁)g
    v = β₂v + (1−β₂)g²
    u = m/(1−β₁ᵗ) / (√(v/(1−β₂ᵗ)) + eps) + weight_decay·w
    w = w − lr·‖w‖/‖u‖·u,   or w − lr·u if either norm is 0
    ```

    A host can change all four numbers between steps.
  }];
  let arguments = !con((ins SymbolNameAttr:$sym_name, Dtopt_Fraction<"0.9">:$beta1,
                            Dtopt_Fraction<"0.999">:$beta2, Dtopt_Number<"1.0e-6">:$eps,
                            Dtopt_Number<"0.01">:$weight_decay),
                       Dtopt_RuleOptions);
}

def Dtopt_AdafactorOp : Dtopt_UpdateRuleOp<"adafactor", ["getStateShape"]> {
  let summary = "Adafactor: a second moment that is factored into rows and columns";
  let description = [{
    ```text
    β = 1 − t^beta2_decay
    r = βr + (1−β)·(row means of g²);   c = βc + (1−β)·(column means of g²)
    v = r·c / max(mean r, eps1),   or unless `factored`:   v = βv + (1−β)g²
    u = g / √max(v, eps1²)
    α = max(eps2, RMS w)·min(lr, 1/√t) / max(1, RMS u / d)
    w = w·(1 − lr·weight_decay) − α·u
    ```

    Vectors need `factored = false`. A host can change all five numbers between steps.
  }];
  let arguments = !con((ins SymbolNameAttr:$sym_name,
                            Dtopt_Defaulted<"::dtopt::finiteNumber($_self) <= 0",
                                "a finite number, 0 or less", "double", "-0.8">:$beta2_decay,
                            Dtopt_Number<"1.1920928955078125e-7">:$eps1,
                            Dtopt_Number<"1.0e-3">:$eps2, Dtopt_Number<"1.0">:$d,
                            Dtopt_Number<"0.0">:$weight_decay,
                            Dtopt_Flag<"true">:$factored),
                       Dtopt_RuleOptions);
}

def Dtopt_Coefficients : Dtopt_Attr<"::dtopt::areCoefficients($_self)",
    [{"simple", "quintic", "polar_express" or a list of [a, b, c]}]>;

defvar Dtopt_MuonArguments = !con((ins
    SymbolNameAttr:$sym_name, Dtopt_Fraction<"0.95">:$momentum,
    Dtopt_Flag<"true">:$nesterov, Dtopt_Number<"0.1">:$weight_decay,
    Dtopt_Number<"1.0e-7">:$eps, Dtopt_Integer<Dtopt_Range<0, 1000>, "5">:$steps,
    Dtopt_Coefficients:$coefficients,
    Dtopt_OneOf<["aspect", "spectral", "match_adamw"], "aspect">:$scale,
    Dtopt_Number<"1.0">:$extra_scale, Dtopt_Flag<"false">:$input_major,
    Dtopt_FloatTypeAttr:$iteration_type), Dtopt_RuleOptions);

def Dtopt_MuonOp : Dtopt_UpdateRuleOp<"muon", ["getOrthogonalization"]> {
  let summary = "Muon: momentum, orthogonalized by Newton-Schulz iteration";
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
    | `iteration_type` | The type of the GEMMs' operands; they accumulate in f32 or wider. By default the compute type, but on `cuda` f16 in place of f32. |
  }];
  let arguments = Dtopt_MuonArguments;
  let useCustomPropertiesEncoding = 1;
}

def Dtopt_NorMuonOp : Dtopt_UpdateRuleOp<"normuon", ["getStateShape"]> {
  let summary = "NorMuon: Muon, with the update normalized for each output neuron";
  let description = [{
    With the X and s of `dtopt.muon`, whose attributes it has:

    ```text
    v = β₂v + (1−β₂)·(row means of X²)
    N = X / (√v + 1e-8)
    W = W·(1 − lr·weight_decay) − lr·extra_scale·s·N·‖X‖ / max(‖N‖, 1e-8)
    ```

    With `input_major` the means are those of the columns. A host can change
    `momentum`, `weight_decay` and `beta2` between steps.
  }];
  let arguments = !con(Dtopt_MuonArguments, (ins Dtopt_Fraction<"0.95">:$beta2));
  let extraClassDeclaration = [{ Orthogonalization getIteration(); }];
}
