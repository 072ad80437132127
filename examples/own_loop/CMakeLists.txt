cmake_minimum_required(VERSION 3.25)
project(own_loop LANGUAGES CXX)

if(NOT TARGET troupe::troupe)
  find_package(troupe REQUIRED)
endif()

add_executable(own-loop main.cpp)
target_link_libraries(own-loop PRIVATE troupe::troupe)
