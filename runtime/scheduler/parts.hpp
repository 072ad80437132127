#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "messages/protocol.hpp"

namespace troupe::scheduler {

/// The parts that one generation dealt, as far as members still hold them.
class HeldParts {
 public:
  void add(MemberId member, const Part& part) {
    any_ = part;
    holders_[part.rank] = member;
  }

  /// Why they and their parity do not make up the whole state, if they do not.
  std::optional<std::string> gap() const;
  /// Leaves out holders until no stage has more than `replicas`. False, and with no change, if the
  /// rest could not make up for them.
  bool reduce_to(int replicas);

  const Mesh& mesh() const { return any_.mesh; }
  /// By the ranks that they had.
  const std::map<int, MemberId>& holders() const { return holders_; }
  Redeal redeal() const { return {any_, lost()}; }
  bool are_copies() const { return any_.partition.ranges < any_.mesh.replicas; }

 private:
  /// The ranks whose state no holder has a copy of.
  std::vector<int> lost() const;

  Part any_;
  std::map<int, MemberId> holders_;
};

}  // namespace troupe::scheduler
