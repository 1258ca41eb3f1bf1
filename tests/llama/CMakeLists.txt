# Builds the tests against a CPU build of the patched source, whose libraries are in LLAMA_BIN.
cmake_minimum_required(VERSION 3.18)
project(moejit-llama-tests CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Werror)

set(root "${CMAKE_CURRENT_SOURCE_DIR}/../..")
include_directories("${root}/include" "${root}/integrations/llama.cpp/src")
include_directories(SYSTEM "${LLAMA_SOURCE}/ggml/include" "${LLAMA_SOURCE}/ggml/src" "${LLAMA_SOURCE}/include")
link_directories("${LLAMA_BIN}" "${MOEJIT_BUILD}/src")
link_libraries(ggml-base)

file(GLOB integration "${root}/integrations/llama.cpp/src/*.cpp")
add_library(standin SHARED ${integration} standin.cpp reference.cpp)
target_link_libraries(standin PRIVATE ggml-cpu moejit)
foreach(call layer layer_plan gemm gemm_plan sort sort_plan pack)
  target_link_options(standin PRIVATE -Wl,--wrap=moejit_${call})
endforeach()

add_executable(test_graphs test_graphs.cpp graphs.cpp)
target_link_libraries(test_graphs standin ggml-cpu cmocka)

add_executable(logits EXCLUDE_FROM_ALL logits.cpp)
target_link_libraries(logits llama ggml)
