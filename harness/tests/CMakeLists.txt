add_library(harness_test_support STATIC support/scratch.cpp support/record_files.cpp)
target_link_libraries(harness_test_support PUBLIC harness_base GTest::gtest_main GTest::gmock)

# The tests of one layer are the files in the folder of its name.
foreach(layer base cases plan launch record checks import report run diagnose)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_executable(${layer}_tests ${sources})
    target_link_libraries(${layer}_tests PRIVATE harness_${layer} harness_test_support)
    target_compile_definitions(${layer}_tests PRIVATE FP8CHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_compile_options(${layer}_tests PRIVATE -O0)  # tests take longer to optimize than to run
    gtest_discover_tests(${layer}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  endif()
endforeach()
