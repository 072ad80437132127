#include "runtime/training/sync/exchange.hpp"

#include <algorithm>

#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

namespace troupe::training {
namespace {

namespace autograd = torch::autograd;

struct BeforeNode : autograd::FunctionPreHook {
  explicit BeforeNode(std::function<void()> call) : call(std::move(call)) {}

  autograd::variable_list operator()(const autograd::variable_list& gradients) override {
    call();
    return gradients;
  }

  std::function<void()> call;
};

bool is_in_backward() { return autograd::get_current_graph_task_id() >= 0; }

}  // namespace

Exchange::Exchange(const Groups& groups, PartitionedState& state, ScatteredGradients& gradients)
    : groups_(groups),
      state_(state),
      gradients_(gradients),
      gathers_(groups.plan().partition.gathers),
      overlaps_(groups.plan().spare_core || device::takes_gpu_paths(groups.device().kind())),
      message_(groups.device().allocate_host(state.buckets().size() + 2 * gradients.sums() + 1)),
      wishes_(state.buckets().size()),
      arrivals_(state.buckets().size()) {
  for (std::size_t bucket = 0; bucket < state.buckets().size(); ++bucket) {
    for (const int layer : state.buckets()[bucket].layers) buckets_of_.emplace(layer, bucket);
  }
}

void Exchange::forward_round(const std::function<void()>& work) {
  if (gathers_) return run_round(work);
  if (work) work();
}

void Exchange::backward_round(std::int64_t micro_batch, const std::function<void()>& work) {
  gradients_.begin_round(micro_batch, [this] { trade(/*is_at_work=*/true); });
  run_round(work);
  gradients_.end_round();
}

void Exchange::run_round(const std::function<void()>& work) {
  if (work) {
    is_in_round_ = true;
    const auto end = c10::make_scope_exit([this] { is_in_round_ = false; });
    enter(outer_layer);
    work();
    leave(outer_layer, {});
  }
  while (trade(/*is_at_work=*/false)) continue;
}

void Exchange::end_step() {
  if (!gathers_) return;
  std::ranges::fill(wishes_, unwanted);
  release_unwanted();
  marks_.clear();
  watched_.clear();
}

Exchange::Layers Exchange::layers_in_use() const {
  Layers layers = is_in_backward() ? of_node_ : Layers();
  for (const auto& entry : entered_) layers.insert(entry.first);
  return layers;
}

void Exchange::mark() { marks_[at::sequence_number::peek()] = layers_in_use(); }

void Exchange::enter(int layer) {
  if (!gathers_) return;
  entered_.emplace_back(layer, at::sequence_number::peek());
  mark();
  if (!is_in_backward()) of_node_.clear();
  if (layer == outer_layer && !buckets_of_.contains(layer)) return;
  try {
    gather(layer + 1);
  } catch (const PeerError&) {
    // Operations that have yet to end may write to what they were given.
    for (std::size_t bucket = 0; !failure_ && bucket < wishes_.size(); ++bucket)
      groups_.hold(std::make_shared<at::Tensor>(state_.whole_weights().of(bucket)));
    failure_ = std::current_exception();
    std::ranges::fill(arrivals_, comm::Work());
    release_unwanted();
    for (std::size_t bucket = 0; bucket < wishes_.size(); ++bucket) {
      if (wishes_[bucket] == wanted_now) state_.make_room_for(bucket).zero_();
    }
  }
}

void Exchange::leave(int layer, std::span<at::Tensor> outputs) {
  if (!gathers_ || entered_.empty() || entered_.back().first != layer) return;
  for (at::Tensor& output : outputs) {
    if (output.defined() && state_.whole_weights().is_view_of_one(output)) output = output.clone();
  }
  const std::uint64_t first_node = entered_.back().second;
  entered_.pop_back();
  mark();
  watch(outputs, first_node);
}

void Exchange::watch(std::span<const at::Tensor> roots, std::uint64_t first_node) {
  if (!gathers_) return;
  std::vector<autograd::Node*> left;
  for (const at::Tensor& root : roots)
    left.push_back(root.defined() ? root.grad_fn().get() : nullptr);
  std::unordered_set<autograd::Node*> seen;
  while (!left.empty()) {
    autograd::Node* node = left.back();
    left.pop_back();
    // A node with no edges takes a gradient in, and needs no weights.
    if (!node || node->num_outputs() == 0 || node->sequence_nr() < first_node ||
        !seen.insert(node).second)
      continue;
    for (const autograd::Edge& edge : node->next_edges()) left.push_back(edge.function.get());
    const auto following = marks_.upper_bound(node->sequence_nr());
    if (following == marks_.begin() || !watched_.insert(node->sequence_nr()).second) continue;
    node->add_pre_hook(std::make_unique<BeforeNode>(
        [self = weak_from_this(), layers = std::prev(following)->second] {
          if (const auto exchange = self.lock()) exchange->before_node(layers);
        }));
  }
}

void Exchange::before_node(const Layers& layers) {
  if (failure_) std::rethrow_exception(failure_);
  if (layers.empty() || layers == of_node_) return;
  of_node_ = layers;
  if (c10::GradMode::is_enabled()) mark();  // for the graph that this pass makes
  // Between two layers, the last one's weights stay until the next needs room.
  if (*layers.rbegin() != outer_layer || buckets_of_.contains(outer_layer))
    gather(*layers.rbegin() - 1);
}

void Exchange::gather(int next_layer) {
  const auto wish = [this](int layer, Wish how) {
    for (auto [entry, end] = buckets_of_.equal_range(layer); entry != end; ++entry)
      wishes_[entry->second] = how;
  };
  std::ranges::fill(wishes_, unwanted);
  if (overlaps_) wish(next_layer, wanted_next);
  for (const int layer : layers_in_use()) wish(layer, wanted_now);
  bool lacks_some = failure_ != nullptr;
  for (std::size_t bucket = 0; bucket < wishes_.size(); ++bucket)
    lacks_some =
        lacks_some || (wishes_[bucket] != unwanted && !state_.whole_weights().of(bucket).defined());
  if (lacks_some) trade(/*is_at_work=*/true);
  for (std::size_t bucket = 0; bucket < wishes_.size(); ++bucket) {
    if (wishes_[bucket] == wanted_now) std::exchange(arrivals_[bucket], {}).order_before_compute();
  }
}

void Exchange::release_unwanted() {
  for (std::size_t bucket = 0; gathers_ && bucket < wishes_.size(); ++bucket) {
    if (wishes_[bucket] != unwanted) continue;
    std::exchange(arrivals_[bucket], {}).order_before_compute();
    state_.whole_weights().release(bucket);
  }
}

bool Exchange::trade(bool is_at_work) {
  if (failure_) std::rethrow_exception(failure_);
  gradients_.finish_reductions();
  release_unwanted();
  WholeWeights& whole = state_.whole_weights();
  const std::size_t sums = gradients_.sums();
  const std::span message(reinterpret_cast<std::uint8_t*>(message_.get()),
                          wishes_.size() + 2 * sums + 1);
  const auto lacking = message.first(wishes_.size());
  const auto open = message.subspan(wishes_.size(), sums);
  const auto growing = message.subspan(wishes_.size() + sums, sums);
  for (std::size_t bucket = 0; bucket < lacking.size(); ++bucket)
    lacking[bucket] = whole.of(bucket).defined() ? unwanted : wishes_[bucket];
  for (std::size_t sum = 0; sum < sums; ++sum) {
    open[sum] = gradients_.is_open(sum);
    growing[sum] = is_at_work && !gradients_.is_complete(sum);
  }
  message.back() = is_at_work;
  if (groups_.has_replicas())
    groups_.ring(0)
        .all_reduce({message.data(), message.size(), comm::DataType::uint8}, comm::Reduction::max)
        .wait();

  const auto gather_those = [&](Wish wish) {
    for (std::size_t bucket = lacking.size(); bucket-- > 0;) {
      if (lacking[bucket] != wish) continue;
      if (!whole.of(bucket).defined()) state_.make_room_for(bucket);
      arrivals_[bucket] = state_.gather(bucket, whole.of(bucket), groups_);
    }
  };
  gather_those(wanted_now);
  for (std::size_t sum = 0; sum < sums; ++sum) {
    if (open[sum] == 0 || growing[sum] != 0) continue;
    gradients_.start_reduction(sum);
    if (!overlaps_) gradients_.finish_reductions();
  }
  gather_those(wanted_next);
  // With no thread to move them on, the others would wait for this one's next trade.
  if (!overlaps_) order_before_compute(arrivals_);
  arrivals_.resize(wishes_.size());
  return message.back() != 0;
}

}  // namespace troupe::training
