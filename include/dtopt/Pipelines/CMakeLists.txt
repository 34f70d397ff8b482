dtopt_tablegen(Passes.td
  Passes.h.inc "-gen-pass-decls -name DtoptPipelines"
  Passes.md -gen-pass-doc)
