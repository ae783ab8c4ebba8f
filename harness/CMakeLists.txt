find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)  # 0.7 has no namespace
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

add_library(harness_settings INTERFACE)
if(FP8CHECK_STATIC)  # where the system has only a shared library, that is taken
  find_library(yaml_library NAMES libyaml-cpp.a yaml-cpp REQUIRED)
  find_library(zlib_library NAMES libz.a z REQUIRED)
  set(fmt_library fmt::fmt-header-only)
  target_include_directories(harness_settings SYSTEM INTERFACE ${ZLIB_INCLUDE_DIRS}
    $<TARGET_PROPERTY:yaml-cpp::yaml-cpp,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_options(harness_settings INTERFACE -static-libstdc++ -static-libgcc)
else()
  set(yaml_library yaml-cpp::yaml-cpp)
  set(zlib_library ZLIB::ZLIB)
  set(fmt_library fmt::fmt)
endif()
target_include_directories(harness_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(harness_settings INTERFACE
  fp8check_warnings Threads::Threads ${fmt_library} nlohmann_json::nlohmann_json)

# One library per folder. USES lists the layers below it, so dependencies point one way.
function(harness_layer name)
  cmake_parse_arguments(LAYER "" "" "USES;LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  list(TRANSFORM LAYER_USES PREPEND harness_)
  add_library(harness_${name} STATIC ${sources})
  target_link_libraries(harness_${name} PUBLIC harness_settings ${LAYER_USES} ${LAYER_LIBRARIES})
  if(NOT FP8CHECK_UNITY AND name STREQUAL "base")
    target_precompile_headers(harness_base PRIVATE precompiled.h)
  elseif(NOT FP8CHECK_UNITY)
    target_precompile_headers(harness_${name} REUSE_FROM harness_base)
  endif()
endfunction()

harness_layer(base)
harness_layer(cases USES base LIBRARIES ${yaml_library})
harness_layer(plan USES cases)
harness_layer(launch USES plan)
harness_layer(record USES launch LIBRARIES ${zlib_library})
# The loops over every element are vectorized in every kind of build.
set_source_files_properties(record/kernels.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
harness_layer(checks USES record)
harness_layer(import USES checks)
harness_layer(init USES import)
harness_layer(report USES checks)
include(report/page/embed.cmake)
embed_page(harness_report)
harness_layer(run USES report)
harness_layer(diagnose USES run)
harness_layer(cli USES diagnose init LIBRARIES CLI11::CLI11)
target_compile_definitions(harness_run PRIVATE FP8CHECK_VERSION="${PROJECT_VERSION}")

add_executable(fp8check cli/main.cpp)
target_link_libraries(fp8check PRIVATE harness_cli)

# The harness finds what ships with it in ../share/fp8check, in the build tree as once installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/fp8check)
install(TARGETS fp8check RUNTIME DESTINATION bin)
foreach(folder runners cases golden schemas)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/fp8check/${folder}
       SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION share/fp8check
          PATTERN tests EXCLUDE PATTERN packaging EXCLUDE PATTERN __pycache__ EXCLUDE)
endforeach()

option(FP8CHECK_FUZZ "Build the fuzzers; see ci/fuzz" OFF)
if(FP8CHECK_FUZZ)
  add_subdirectory(fuzz)
endif()
if(FP8CHECK_BUILD_TESTS)
  add_subdirectory(tests)
endif()
