troupe_library(net LINKS troupe_os)
target_link_libraries(troupe_net PRIVATE Boost::headers OpenSSL::SSL)
