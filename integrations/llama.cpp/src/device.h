/* What moejit keeps for each GPU, and for each tensor of experts on it. */
#pragma once

#include "ggml-cpp.h"
#include "ggml-moejit.h"
#include "match.h"

#include <moejit/moejit.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string>

namespace ggml_moejit
{

/* What GGML_MOEJIT asks for. */
enum class Scope { OFF, BLOCKS, ALL };
Scope scope();

/* It lives as long as the process, since a CUDA graph may hold its kernels. */
struct Device {
    ggml_backend_dev_t device;
    std::string name;
    moejit_context *context = nullptr;
    ggml_backend_buffer_type type = {};
    ggml_backend_buffer_type_t types[2] = {};
    std::mutex packing;

    /* Says why if it fails. */
    bool open(int ordinal);

    /* Each gives the one plan of its descriptor, or NULL with moejit_last_error() set. */
    moejit_plan *plan(const moejit_layer_desc &desc);
    moejit_plan *plan(const moejit_gemm_desc &desc);
    moejit_plan *plan(const moejit_sort_desc &desc);

    /* Whether the plans can run at every token count, and the packer too. */
    bool has_kernels(std::initializer_list<moejit_plan *> needed);

  private:
    template <typename Desc, typename Make> moejit_plan *find_plan(const Desc &desc, Make make);
    std::mutex planning;
    std::map<std::string, moejit_plan *> plans;
};

/* The `extra` of a tensor in moejit's buffer. The tensor holds ggml's own blocks until the first
 * graph that uses it, which settles for good whether it is packed or left to ggml. */
struct Experts {
    enum State { UNSEEN, LEFT, PACKED };
    /* Which rows of the packed matrix are the tensor's. */
    enum Rows { ALL, EVEN, ODD, EVEN_THEN_ODD };

    std::atomic<State> state = UNSEEN;
    std::atomic<bool> has_run_alone = false, has_missed_layer = false; /* each is logged once */
    Rows rows = ALL;
    moejit_matrix matrix = {};
    const void *packed = nullptr;
    /* An up that is packed with its gate needs their biases side by side, as one array. */
    const ggml_tensor *gate_bias = nullptr, *up_bias = nullptr;
    ggml_backend_buffer_ptr biases;
};

/* NULL unless the tensor, or the one that it views, has memory in moejit's buffer. */
Experts *experts_of(const ggml_tensor *tensor);
Device &device_of(const ggml_tensor *tensor);

/* One expert of the tensor, as the packer reads it from `data`. */
moejit_source source_of(const ggml_tensor *tensor, const void *data);

/* Describes one expert that is packed alone. False if moejit doesn't take such a tensor. */
bool describe(const ggml_tensor *tensor, moejit_matrix &matrix);

/* Whether the tensor is a whole one, or the same run of rows in each expert of a whole one. */
bool is_run_of_rows(const ggml_tensor *tensor);

/* The descriptors that llama.cpp's graphs need. tools/cli/plans.c has the same ones, so that
 * `moejit warm` compiles their kernels. `gate` is NULL unless it is a matrix of its own. */
moejit_layer_desc layer_desc(const Block &block, const moejit_matrix *gate, const moejit_matrix &up,
                             const moejit_matrix &down);
moejit_gemm_desc gemm_desc(const moejit_matrix &matrix, int64_t experts);
moejit_sort_desc sort_desc(int64_t experts);

} // namespace ggml_moejit
