dtopt_tablegen(Passes.td
  Passes.h.inc "-gen-pass-decls -name DtoptConversion"
  Passes.md -gen-pass-doc)
