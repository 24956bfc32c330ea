# The receivers that `bench/run` compares. All get the same flags and the same allocator.

add_library(bench_meter OBJECT meter.c)
target_include_directories(bench_meter PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(bench_meter PUBLIC jemalloc)

add_executable(bench-tripgate tripgate_receiver.c)
target_link_libraries(bench-tripgate PRIVATE tripgate::tripgate bench_meter)

add_executable(bench-stop stop_time.c)
target_link_libraries(bench-stop PRIVATE tripgate::tripgate bench_meter)

add_executable(bench-proton proton_receiver.c)
target_link_libraries(bench-proton PRIVATE bench_meter tripgate_internals)

# For `bench/growth`, on the tests' rig.
if(TARGET test_support)
  add_executable(bench-growth growth.c)
  target_link_libraries(bench-growth PRIVATE test_support)
endif()
