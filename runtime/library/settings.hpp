#pragma once

#include <memory>
#include <string>

#include <troupe/settings.hpp>

#include "runtime/job/job.hpp"
#include "runtime/models/user_error.hpp"

namespace troupe::library {

/// Shared, because the user's code may keep a reference for as long as what it made lives.
std::shared_ptr<const Settings> settings_of(const job::Job& job);

/// Runs user code that readies what `key` names. Whatever it throws is bad input: nothing has begun
/// to train, and the cause is most often an option or a file.
template <class Body>
auto set_up(const job::Job& job, const std::string& key, const std::string& name,
            const Body& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    throw job.error_at(key, concat(quote(name), ": ", printable(headline_of(error))));
  } catch (...) {
    throw job.error_at(key, quote(name) + " threw something that is not a std::exception");
  }
}

}  // namespace troupe::library
