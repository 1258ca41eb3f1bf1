# The patch includes this file where ggml defines its CUDA backend. The backend's other files keep
# their flags, so that an existing build need not compile them again.
find_package(moejit REQUIRED)
get_target_property(moejit_headers moejit::moejit-static INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB moejit_sources "${CMAKE_CURRENT_LIST_DIR}/src/*.cpp")
set_source_files_properties(ggml-cuda.cu ${moejit_sources} PROPERTIES
  INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}/src;${moejit_headers}")
target_sources(ggml-cuda PRIVATE ${moejit_sources})
target_link_libraries(ggml-cuda PRIVATE $<LINK_ONLY:moejit::moejit-static>)
