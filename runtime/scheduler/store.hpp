#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/scheduler/actions.hpp"

namespace troupe::scheduler {

/// One generation's rendezvous store. A get waits here until its key is set.
class Store {
 public:
  void set(const store_set& request, Actions& actions) {
    values_[request.key] = request.value;
    if (const auto waiting = waiting_.extract(request.key)) {
      for (const MemberId member : waiting.mapped()) {
        actions.push_back(
            ToDevice{member, store_value{request.generation, request.key, request.value}});
      }
    }
  }

  void get(const store_get& request, MemberId member, Actions& actions) {
    if (const auto value = values_.find(request.key); value != values_.end()) {
      actions.push_back(
          ToDevice{member, store_value{request.generation, request.key, value->second}});
    } else {
      waiting_[request.key].push_back(member);
    }
  }

 private:
  std::unordered_map<std::string, std::string> values_;
  std::unordered_map<std::string, std::vector<MemberId>> waiting_;
};

}  // namespace troupe::scheduler
