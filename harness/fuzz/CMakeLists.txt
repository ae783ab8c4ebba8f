# One program holds every target, so that the sanitized libraries are linked once.
add_executable(fp8check-fuzz fuzz.cpp line_mutator.cpp record_target.cpp
  ../tests/support/record_files.cpp)
target_link_libraries(fp8check-fuzz PRIVATE harness_checks)
target_link_options(fp8check-fuzz PRIVATE -fsanitize=fuzzer)
