# A model and a data set in a program of their own, which is a cluster-node that knows them:
#
#   cmake -S examples/own_model -B build/own-model -DCMAKE_PREFIX_PATH=INSTALL
#   cmake --build build/own-model
#   build/own-model/spirals --job examples/own_model/job.toml
cmake_minimum_required(VERSION 3.25)
project(own_model LANGUAGES CXX)

if(NOT TARGET troupe::troupe)
  find_package(troupe REQUIRED)
endif()

add_executable(spirals main.cpp spirals.cpp)
target_link_libraries(spirals PRIVATE troupe::troupe)
