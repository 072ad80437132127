#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "actors/outbox.hpp"
#include "runtime/comm/memory_rendezvous.hpp"

namespace troupe::actors {

/// The scheduler's rendezvous store, as one device's groups see it.
class StoreClient : public comm::Rendezvous {
 public:
  StoreClient(std::shared_ptr<Outbox> outbox, Generation generation, int rank)
      : outbox_(std::move(outbox)), generation_(generation), rank_(rank) {}

  void set(const std::string& key, const std::string& value) override {
    outbox_->send(store_set{generation_, key, value});
  }

  std::string get(const std::string& key, comm::Clock::time_point deadline,
                  const std::stop_token& stop) override {
    if (const std::scoped_lock lock(mutex_); asked_.insert(key).second) {
      outbox_->send(store_get{generation_, rank_, key});
    }
    return answers_.get(key, deadline, stop);
  }

  void receive(const store_value& answer) { answers_.set(answer.key, answer.value); }

 private:
  std::shared_ptr<Outbox> outbox_;
  Generation generation_;
  int rank_;
  std::mutex mutex_;
  std::set<std::string> asked_;
  comm::MemoryRendezvous answers_;
};

}  // namespace troupe::actors
