dtopt_tablegen(Passes.td
  Passes.h.inc "-gen-pass-decls -name DtoptTransforms"
  Passes.md -gen-pass-doc)
