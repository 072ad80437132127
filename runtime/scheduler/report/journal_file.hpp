#pragma once

#include "messages/journal.hpp"
#include "runtime/os/files.hpp"

namespace troupe::report {

void write_journal(const os::Path& file, const Journal& journal);

/// Less the members of this host that have ended. Empty if it is missing or damaged, which only
/// means that no state in memory is trusted. Throws `InputError` if it is of a later format.
Journal read_journal(const os::Path& file);

}  // namespace troupe::report
