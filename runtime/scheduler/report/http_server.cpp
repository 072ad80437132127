#include "runtime/scheduler/report/http_server.hpp"

#include <chrono>
#include <list>
#include <thread>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/addresses.hpp"

namespace troupe::report {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;

constexpr std::chrono::seconds longest_call{10};
constexpr std::size_t most_calls = 64;
constexpr std::uint32_t longest_header_bytes = 16 << 10;

/// One connection. It lasts while an operation of its own is under way.
class Call : public std::enable_shared_from_this<Call> {
 public:
  explicit Call(Tcp::socket socket)
      : socket_(std::move(socket)), deadline_(socket_.get_executor(), longest_call) {
    request_.header_limit(longest_header_bytes);
  }

  void serve(const HttpServer::Pages& pages) {
    deadline_.async_wait([call = weak_from_this()](const ErrorCode& /*error*/) {
      if (const auto late = call.lock()) late->hang_up();
    });
    http::async_read_header(
        socket_, buffer_, request_,
        [self = shared_from_this(), &pages](const ErrorCode& error, std::size_t /*bytes*/) {
          self->answer(error ? HttpServer::Page{400, "bad request\n"} : self->page_of(pages));
        });
  }

  void hang_up() {
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  HttpServer::Page page_of(const HttpServer::Pages& pages) const {
    const auto& request = request_.get();
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      return {405, "only GET and HEAD are served\n"};
    }
    const std::string_view target(request.target().data(), request.target().size());
    return pages(target.substr(0, target.find('?')));
  }

  void answer(HttpServer::Page page) {
    response_.result(page.status);
    response_.set(http::field::content_type, page.type);
    response_.set(http::field::allow, "GET, HEAD");
    response_.set("X-Content-Type-Options", "nosniff");
    response_.keep_alive(false);
    response_.content_length(page.body.size());
    if (request_.get().method() != http::verb::head) response_.body() = std::move(page.body);
    http::async_write(socket_, response_,
                      [self = shared_from_this()](const ErrorCode&, std::size_t /*bytes*/) {});
  }

  Tcp::socket socket_;
  asio::steady_timer deadline_;
  boost::beast::flat_buffer buffer_;
  http::request_parser<http::empty_body> request_;
  http::response<http::string_body> response_;
};

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const Tcp::endpoint& place, Pages pages)
      : pages_(std::move(pages)), acceptor_(io_, place), port_(acceptor_.local_endpoint().port()) {
    accept();
    thread_ = std::jthread([this] { io_.run(); });
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { io_.stop(); }

  std::uint16_t port() const { return port_; }

 private:
  void accept() {
    acceptor_.async_accept([this](const ErrorCode& error, Tcp::socket socket) {
      if (!error) {
        admit(std::make_shared<Call>(std::move(socket)));
        return accept();
      }
      // Most likely there is no descriptor left, and trying again at once would spin.
      pause_.expires_after(std::chrono::milliseconds(100));
      pause_.async_wait([this](const ErrorCode& /*error*/) { accept(); });
    });
  }

  /// The oldest makes room, so that silent callers cannot keep a scraper out.
  void admit(const std::shared_ptr<Call>& call) {
    std::erase_if(calls_, [](const auto& one) { return one.expired(); });
    for (; calls_.size() >= most_calls; calls_.pop_front()) calls_.front().lock()->hang_up();
    calls_.push_back(call);
    call->serve(pages_);
  }

  const Pages pages_;
  asio::io_context io_{1};
  Tcp::acceptor acceptor_;
  asio::steady_timer pause_{io_};
  const std::uint16_t port_;
  std::list<std::weak_ptr<Call>> calls_;  ///< the oldest first
  std::jthread thread_;
};

HttpServer::HttpServer(const os::Endpoint& endpoint, const Pages& pages) {
  std::string cause = "no such host is known";
  for (const std::string& address : os::addresses_of(endpoint.host)) {
    try {
      listener_ = std::make_unique<Listener>(
          Tcp::endpoint(asio::ip::make_address(address), endpoint.port), pages);
      endpoint_ = {address, listener_->port()};
      return;
    } catch (const boost::system::system_error& error) {
      cause = error.code().message();
    }
  }
  throw InputError(concat("cannot listen on ", endpoint.to_string(), ": ", cause));
}

HttpServer::~HttpServer() = default;

}  // namespace troupe::report
