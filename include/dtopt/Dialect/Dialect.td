#ifndef DTOPT_DIALECT_TD
#define DTOPT_DIALECT_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Dtopt_Dialect : Dialect {
  let name = "dtopt";
  let cppNamespace = "::dtopt";
  let summary = "The distributed optimizer step and the communication around it";
  let description = [{
    A module says what a training step means, as if every rank kept whole
    parameters and whole optimizer state. The compiler decides who owns what,
    what travels, and in which buffers. [The language guide](../language.md)
    explains how the ops fit together.

    Ops marked *internal* are made by passes. Their form may change in any
    release.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    void registerAttributesAndTypes();
    void registerOps();
  }];
}

def Dtopt_KnownAttributesOnly : NativeOpTrait<"KnownAttributesOnly"> {
  let cppNamespace = "::dtopt";
}

class Dtopt_Op<string mnemonic, list<Trait> traits = []>
    : Op<Dtopt_Dialect, mnemonic, traits # [Dtopt_KnownAttributesOnly]>;

// No value stands for these, so an effect on one orders all ops that have it.
def Dtopt_Queues : Resource<"::dtopt::QueueResource">;
def Dtopt_Parameters : Resource<"::dtopt::ParameterResource">;
def Dtopt_Gradients : Resource<"::dtopt::GradientResource">;

defvar Dtopt_Communicates = [MemRead<Dtopt_Queues>, MemWrite<Dtopt_Queues>];
defvar Dtopt_ChangesGradients =
    [MemRead<Dtopt_Gradients>, MemWrite<Dtopt_Gradients>];
defvar Dtopt_ChangesParameters =
    [MemRead<Dtopt_Parameters>, MemWrite<Dtopt_Parameters>];

// What users write is checked by the ops' own verifiers and not by these
// constraints, so that every error carries a rule name and says what to change.
class Dtopt_Checked<string summary> : Type<CPred<"true">, summary>;
def Dtopt_Tensor : Dtopt_Checked<"ranked tensor">;
def Dtopt_Float : Dtopt_Checked<"floating-point">;

class Dtopt_CheckedAttr<string summary, string type = "::mlir::Attribute",
                        code convert = "$_self">
    : Attr<CPred<"true">, summary> {
  let storageType = "::mlir::Attribute";
  let returnType = type;
  let convertFromStorage = convert;
  let isOptional = 1;
}

class Dtopt_Optional<string summary, string type>
    : Dtopt_CheckedAttr<summary, type,
                        "::llvm::dyn_cast_if_present<" # type # ">($_self)">;

class Dtopt_Defaulted<string summary, string type, string fallback>
    : Dtopt_CheckedAttr<summary # "; " # fallback # " by default", type,
        "::dtopt::valueOr<" # type # ">($_self, " # fallback # ")">;

class Dtopt_Number<string fallback>
    : Dtopt_Defaulted<"number", "double", fallback>;
class Dtopt_Integer<string fallback>
    : Dtopt_Defaulted<"integer", "int64_t", fallback>;
class Dtopt_Flag<string fallback> : Dtopt_Defaulted<"boolean", "bool", fallback>;
def Dtopt_Reference : Dtopt_Optional<"symbol", "::mlir::FlatSymbolRefAttr">;
def Dtopt_Integers : Dtopt_CheckedAttr<"list of integers",
    "::std::vector<int64_t>", "::dtopt::integersOf($_self)">;
def Dtopt_Label : Dtopt_Optional<"string", "::mlir::StringAttr">;

#endif // DTOPT_DIALECT_TD
