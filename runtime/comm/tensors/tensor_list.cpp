// On the wire: the length of a description, the description, and then each tensor's bytes. The
// description has, for each tensor, its type, whether it requires a gradient, its number of axes
// and its sizes; or the undefined type alone.

#include "runtime/comm/tensors/tensor_list.hpp"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "runtime/comm/error.hpp"
#include "runtime/comm/tensors/buffer.hpp"

namespace troupe::comm {
namespace {

constexpr auto undefined = static_cast<std::int64_t>(at::ScalarType::Undefined);

/// Transfers that end as one, and the tensors that they use.
class Transfers final : public Work::Operation {
 public:
  ~Transfers() override {
    try {
      wait();
    } catch (const Error&) {  // the group keeps the error, and its operations have all ended
    }
  }

  void add(at::Tensor tensor, Work work) {
    tensors_.push_back(std::move(tensor));
    works_.push_back(std::move(work));
  }

  bool poll() override {
    return std::all_of(works_.begin(), works_.end(), [](Work& work) { return work.poll(); });
  }

  void wait() override {
    for (auto& work : works_) work.wait();
  }

  Clock::time_point deadline() const { return works_.back().deadline(); }

 private:
  std::vector<at::Tensor> tensors_;
  std::vector<Work> works_;
};

std::vector<std::int64_t> describe(const std::vector<at::Tensor>& tensors) {
  std::vector<std::int64_t> words;
  for (const auto& tensor : tensors) {
    if (!tensor.defined()) {
      words.push_back(undefined);
      continue;
    }
    if (tensor.layout() != at::kStrided) {
      throw std::invalid_argument("groups carry only dense tensors");
    }
    words.insert(words.end(), {static_cast<std::int64_t>(tensor.scalar_type()),
                               tensor.requires_grad() ? 1 : 0, tensor.dim()});
    words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  return words;
}

std::vector<at::Tensor> allocate(at::IntArrayRef words, at::Device device) {
  const auto take = [&](std::int64_t count) {
    const auto taken = words.slice(0, count);  // throws if they are not there
    words = words.slice(count);
    return taken;
  };
  std::vector<at::Tensor> tensors;
  while (!words.empty()) {
    auto& tensor = tensors.emplace_back();
    const auto type = take(1)[0];
    if (type == undefined) continue;
    const bool requires_grad = take(1)[0] != 0;
    tensor = at::empty(take(take(1)[0]), at::device(device).dtype(at::ScalarType(type)));
    tensor.set_requires_grad(requires_grad);
  }
  return tensors;
}

at::Tensor recv_words(std::int64_t count, int peer, Group& group, at::Device device) {
  const auto words = at::empty({count}, at::device(device).dtype(at::kLong));
  group.recv(buffer_of(words), peer).wait();
  return words.cpu();
}

}  // namespace

Work send_tensors(const std::vector<at::Tensor>& tensors, int peer, Group& group,
                  at::Device device) {
  const auto words = describe(tensors);
  auto transfers = std::make_shared<Transfers>();
  const auto send = [&](const at::Tensor& tensor, Buffer (*view)(const at::Tensor&)) {
    const auto ready = tensor.detach().to(device).resolve_conj().resolve_neg().contiguous();
    transfers->add(ready, group.send(view(ready), peer));
  };
  send(at::tensor(static_cast<std::int64_t>(words.size())), buffer_of);
  send(at::tensor(at::IntArrayRef(words)), buffer_of);
  for (const auto& tensor : tensors) {
    if (tensor.defined()) send(tensor, bytes_of);
  }
  const auto deadline = transfers->deadline();
  return {std::move(transfers), deadline};
}

std::vector<at::Tensor> recv_tensors(int peer, Group& group, at::Device device) {
  const auto length = recv_words(1, peer, group, device).item<std::int64_t>();
  const auto words = recv_words(length, peer, group, device);
  auto tensors =
      allocate({words.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(length)}, device);
  Transfers transfers;
  for (const auto& tensor : tensors) {
    if (tensor.defined()) transfers.add(tensor, group.recv(bytes_of(tensor), peer));
  }
  transfers.wait();
  return tensors;
}

}  // namespace troupe::comm
