add_library(DtoptPlugin MODULE Plugin.cpp)
set_target_properties(DtoptPlugin PROPERTIES PREFIX "")
target_link_libraries(DtoptPlugin PRIVATE DtoptPipelines)
target_compile_definitions(DtoptPlugin PRIVATE DTOPT_VERSION="${PROJECT_VERSION}")
