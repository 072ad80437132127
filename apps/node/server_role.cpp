#include <iostream>

#include "apps/node/process.hpp"
#include "apps/node/roles.hpp"
#include "runtime/net/door.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/report/log.hpp"
#include "runtime/tables/service.hpp"

namespace troupe::apps {

ExitStatus run_shared_server(const NodeArguments& arguments) {
  StopSignals::instance();
  os::allow_many_connections();
  const auto log = [](const std::string& text) { std::cerr << report::log_line(text); };
  net::Door door(net::Key::read(arguments.key));
  const auto service = std::make_shared<tables::Service>(log);
  const os::Endpoint endpoint =
      door.listen(*arguments.listen, {{{tables::service_name, tables::door_for(service)}}, log});
  os::Queue<stop_request> stops;
  StopSignals::instance().deliver_to([&](const stop_request& request) { stops.push(request); });
  std::cout << "server at " << endpoint.to_string() << std::endl;
  for (;;) {
    service->forget_idle_groups();
    for (const stop_request& request : stops.take_all(std::chrono::seconds(1))) {
      log("stopping: this server " + request.reason);
      exit_now(ExitStatus::done);
    }
  }
}

}  // namespace troupe::apps
