cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(rallypoint 0.2 REQUIRED)

add_executable(shared_cpp consumer.cpp)
target_link_libraries(shared_cpp rallypoint::rallypoint)

add_executable(static_c consumer.c)
target_link_libraries(static_c rallypoint::static)
