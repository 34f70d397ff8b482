// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The types and attributes that users write, and what each must satisfy.
//
// ODS's own errors start with the op's name, but dtopt's must start with a
// diagnostic ID. So Dtopt_Constrained generates a verifier from these
// constraints, which runs before that of ODS.

#ifndef DTOPT_CONSTRAINTS_TD
#define DTOPT_CONSTRAINTS_TD

include "mlir/IR/OpBase.td"

// `what` completes "NAME must be ...".
class Dtopt_Constraint<code test, string what, string diagName> {
  code condition = test;
  string expected = what;
  string diagId = diagName;
}

class Dtopt_Type<code test, string what>
    : Type<CPred<test>, what>, Dtopt_Constraint<test, what, "BadType">;

def Dtopt_Tensor : Dtopt_Type<"::dtopt::asTensor($_self) != nullptr",
                              "a ranked tensor or memref">;
def Dtopt_Float : Dtopt_Type<"::dtopt::isStorageFloat($_self)",
                             "f16, bf16, f32 or f64">;
def Dtopt_Rate : Dtopt_Type<"::dtopt::holdsOneFloat($_self)",
                            "a float or a tensor of one float">;

// ODS applies an attribute's predicate in the parser, ahead of any verifier, so
// it is not given the condition.
class Dtopt_Attr<code test, string what, string type = "::mlir::Attribute",
                 code convert = "$_self", string diagName = "BadAttribute">
    : Attr<AnyAttr.predicate, what>, Dtopt_Constraint<test, what, diagName> {
  let storageType = "::mlir::Attribute";
  let returnType = type;
  let convertFromStorage = convert;
  let isOptional = 1;
}

class Dtopt_Optional<string what, string type,
                     code test = "::llvm::isa<" # type # ">($_self)">
    : Dtopt_Attr<test, what, type,
                 "::llvm::dyn_cast_if_present<" # type # ">($_self)">;

class Dtopt_Defaulted<code test, string what, string type, string fallback,
                      string diagName = "BadAttribute">
    : Dtopt_Attr<test, what, type,
                 "::dtopt::valueOr<" # type # ">($_self, " # fallback # ")",
                 diagName> {
  let summary = what # "; " # fallback # " by default";
}

def Dtopt_Reference
    : Dtopt_Optional<"a symbol such as @name", "::mlir::FlatSymbolRefAttr">;
def Dtopt_Label : Dtopt_Optional<"a string", "::mlir::StringAttr">;
def Dtopt_FloatTypeAttr : Dtopt_Optional<Dtopt_Float.summary, "::mlir::TypeAttr",
    "::llvm::isa<::mlir::TypeAttr>($_self) && ::dtopt::isStorageFloat("
    "::llvm::cast<::mlir::TypeAttr>($_self).getValue())">;

class Dtopt_Flag<string fallback>
    : Dtopt_Defaulted<"::llvm::isa<::mlir::BoolAttr>($_self)", "true or false",
                      "bool", fallback>;
class Dtopt_OneOf<list<string> names, string fallback>
    : Dtopt_Defaulted<
        !interleave(!foreach(name, names,
            "::dtopt::valueOr<::llvm::StringRef>($_self, {}) == \"" # name # "\""),
            " || "),
        "\"" # !interleave(names, "\" or \"") # "\"", "::llvm::StringRef",
        "\"" # fallback # "\"">;

def Dtopt_Positive : Dtopt_Attr<"::dtopt::finiteNumber($_self) > 0",
                                "a finite number above 0">;
class Dtopt_Number<string fallback>
    : Dtopt_Defaulted<"::dtopt::finiteNumber($_self) >= 0",
                      "a finite number, 0 or more", "double", fallback>;
class Dtopt_Fraction<string fallback>
    : Dtopt_Defaulted<
        "::dtopt::finiteNumber($_self) >= 0 && ::dtopt::finiteNumber($_self) < 1",
        "a number from 0 up to, but not including, 1", "double", fallback>;

class Dtopt_Range<int low, int high> {
  code test = "::dtopt::isIntegerIn($_self, " # low # ", " # high # ")";
  string what = "an integer from " # low # " to " # high;
}
class Dtopt_OptionalInteger<Dtopt_Range range>
    : Dtopt_Optional<range.what, "::mlir::IntegerAttr", range.test>;
class Dtopt_Integer<Dtopt_Range range, string fallback>
    : Dtopt_Defaulted<range.test, range.what, "int64_t", fallback>;
class Dtopt_MatrixDim<string diagName>
    : Dtopt_Defaulted<Dtopt_Range<0, 1>.test, "0 (rows) or 1 (columns)",
                      "int64_t", "0", diagName>;
class Dtopt_Integers<int low, string what, string diagName = "BadAttribute">
    : Dtopt_Attr<"::dtopt::isListOfAtLeast($_self, " # low # ")", what,
                 "::std::vector<int64_t>", "::dtopt::integersOf($_self)",
                 diagName>;

// The call of AttributeChecker for one attribute, operand or result. `values`
// is the expression for an operand's or result's values.
class Dtopt_Check<string name, Constraint written, code values> {
  defvar inner = !if(!isa<Variadic>(written),
                     !cast<Constraint>(!cast<Variadic>(written).baseType), written);
  defvar own = !cast<Dtopt_Constraint>(inner);
  code call = !if(!isa<Dtopt_Constraint>(inner),
      "\n    .check(\"" # name # "\", " # !if(!isa<Attr>(inner), "", values # ", ")
      # "R\"~(" # own.expected # ")~\", [](auto value) { return "
      # !subst("$_self", "value", own.condition) # "; }, DiagId::" # own.diagId # ")",
      "");
}

// The calls for an op's `arguments` or `results`. The indices of `getter` skip
// attributes.
class Dtopt_Checks<dag items, string getter> {
  defvar attributes = !filter(i, !range(!size(items)),
                              !initialized(!getdagarg<Attr>(items, i)));
  code calls = !interleave(!foreach(i, !range(!size(items)),
      !if(!initialized(!getdagarg<Constraint>(items, i)),
          Dtopt_Check<!getdagname(items, i), !getdagarg<Constraint>(items, i),
              getter # "(" # !sub(i, !size(!filter(j, attributes, !lt(j, i))))
              # ")">.call,
          "")), "");
}

class Dtopt_Constrained<dag arguments, dag results>
    : NativeOpTrait<"Constrained", [],
        "::llvm::LogicalResult verifyConstraints();\n",
        "::llvm::LogicalResult $cppClass::verifyConstraints() {\n"
        "  return AttributeChecker(*this)"
        # Dtopt_Checks<arguments, "getODSOperands">.calls
        # Dtopt_Checks<results, "getODSResults">.calls # ".result();\n}\n">,
      StructuralOpTrait {
  let cppNamespace = "::dtopt";
}

#endif // DTOPT_CONSTRAINTS_TD
