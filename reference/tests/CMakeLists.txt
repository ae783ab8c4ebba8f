function(add_reference_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE fp8check_reference)
  target_precompile_headers(${name} REUSE_FROM fp8check_reference)
endfunction()

add_reference_test_program(fp8check-reference-tests
  buckets_test.cpp cast_test.cpp checkpoint_test.cpp config_test.cpp copy_stream_test.cpp
  dense_test.cpp experts_test.cpp fused_cast_test.cpp groups_test.cpp linear_test.cpp
  scaling_test.cpp schedule_test.cpp threads_test.cpp)
target_link_libraries(fp8check-reference-tests PRIVATE GTest::gmock GTest::gtest_main)
# One test, since loading LibTorch takes longer than most of its cases.
add_test(NAME reference COMMAND fp8check-reference-tests --gtest_filter=-Gpu/*)

# Lets the Python proofs reach the codecs, a linear layer and the data.
add_reference_test_program(fp8check-reference-proofs proofs_main.cpp)

# For ci/benchmark.
add_reference_test_program(fp8check-cast-speed cast_speed_main.cpp)
