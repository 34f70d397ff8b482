dtopt_tablegen(Attributes.td
  Dialect.h.inc "-gen-dialect-decls -dialect=dtopt"
  Dialect.cpp.inc "-gen-dialect-defs -dialect=dtopt"
  Enums.h.inc -gen-enum-decls
  Enums.cpp.inc -gen-enum-defs
  Attributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=dtopt"
  Attributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=dtopt"
  Types.h.inc "-gen-typedef-decls -typedefs-dialect=dtopt"
  Types.cpp.inc "-gen-typedef-defs -typedefs-dialect=dtopt")
dtopt_tablegen(Interfaces.td
  Interfaces.h.inc -gen-op-interface-decls
  Interfaces.cpp.inc -gen-op-interface-defs)
dtopt_tablegen(Ops.td
  Ops.h.inc -gen-op-decls
  Ops.cpp.inc -gen-op-defs
  Dialect.md "-gen-dialect-doc -dialect=dtopt")
