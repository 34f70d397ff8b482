add_executable(dtopt-lsp-server dtopt-lsp-server.cpp)
target_link_libraries(dtopt-lsp-server PRIVATE DtoptPipelines)
