// A program's own globals may be tensors, and LibTorch looks for CUDA only once. So libtroupe.so,
// which is set up before them, loads CUDA. Nothing refers to this, so cluster-node leaves it out.

#include "runtime/device/open.hpp"

namespace {

[[gnu::constructor]] void load_cuda() { troupe::device::load_cuda_early(); }

}  // namespace
