#pragma once

#include <map>
#include <vector>

#include "runtime/training/groups.hpp"
#include "runtime/training/state/trained.hpp"

namespace troupe::training {

/// Adds up the gradients of the parameters that have several uses, within a stage or across some.
class TiedSums {
 public:
  enum class Order { any, of_uses };

  /// `sums_of` has, by trained parameter, this stage's sums for it. In any order that is one, and
  /// otherwise one for each use. The first gets the total.
  TiedSums(const Groups& groups, const Trained& trained,
           std::map<std::size_t, std::vector<at::Tensor>> sums_of, Order order);

  bool is_empty() const { return tied_.empty(); }
  /// The stages that share a parameter add up its flag too.
  void add_up(const at::Tensor& flags) const;

 private:
  struct Tied {
    std::size_t index;
    std::vector<at::Tensor> own_sums;
    comm::Group* holders = nullptr;  ///< null if all its uses are on this stage
    std::vector<bool> is_own;        ///< for each use in the model, if their order matters
  };

  static void add_across_stages(const Tied& tied);

  std::vector<Tied> tied_;
};

}  // namespace troupe::training
