# The code of ../own_model as a plugin for the stock cluster-node:
#
#   cmake -S examples/plugin -B examples/plugin/build -DCMAKE_PREFIX_PATH=INSTALL
#   cmake --build examples/plugin/build
#   cluster-node --job examples/plugin/job.toml
cmake_minimum_required(VERSION 3.25)
project(plugin LANGUAGES CXX)

if(NOT TARGET troupe::plugin)
  find_package(troupe REQUIRED)
endif()

add_library(spirals_plugin MODULE plugin.cpp ../own_model/spirals.cpp)
target_link_libraries(spirals_plugin PRIVATE troupe::plugin)
