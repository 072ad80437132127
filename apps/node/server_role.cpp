#include <iostream>

#include "apps/node/process.hpp"
#include "apps/node/roles.hpp"
#include "runtime/net/gateway.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/tables/service.hpp"

namespace troupe::apps {

ExitStatus run_shared_server(const NodeArguments& arguments) {
  StopSignals::instance();
  os::allow_many_connections();

  net::Gateway gateway(net::Key::read(arguments.key));
  const auto service = std::make_shared<tables::Service>(log);
  const os::Endpoint endpoint = gateway.listen(
      *arguments.listen, {{{tables::service_name, tables::gateway_for(service)}}, log});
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
