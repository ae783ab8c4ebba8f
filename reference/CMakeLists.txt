set(FP8CHECK_CUDA AUTO CACHE STRING "Build the CUDA and NCCL module: AUTO, ON or OFF")
set_property(CACHE FP8CHECK_CUDA PROPERTY STRINGS AUTO ON OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
find_package(LibTorch REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

# Our CUDA module is found beside the executable or in ../lib. An installed executable looks for
# torch where it was built; LD_LIBRARY_PATH comes before that.
set(CMAKE_BUILD_RPATH "$ORIGIN/../lib")
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/../lib;${LibTorch_LIBRARY_DIR}")
add_link_options(LINKER:--enable-new-dtags)

if(FP8CHECK_CUDA AND TARGET LibTorch::cuda)
  include(CheckNvcc)
endif()
set(with_cuda OFF)
if(FP8CHECK_CUDA AND NOT LibTorch_CUDA_MISSING)
  set(with_cuda ON)
  enable_language(CUDA)
elseif(FP8CHECK_CUDA STREQUAL "AUTO")
  message(STATUS "The reference trainer is built for the CPU only: ${LibTorch_CUDA_MISSING}")
elseif(FP8CHECK_CUDA)
  message(FATAL_ERROR "FP8CHECK_CUDA is ON, but ${LibTorch_CUDA_MISSING}")
endif()

add_library(fp8check_reference STATIC)
target_include_directories(fp8check_reference PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fp8check_reference
  PUBLIC LibTorch::cpu nlohmann_json::nlohmann_json fp8check_warnings ${CMAKE_DL_LIBS})
target_precompile_headers(fp8check_reference PRIVATE pch.h)
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)  # else one unit, as for ci/lint: ATen is then read once
  set_target_properties(fp8check_reference PROPERTIES UNITY_BUILD_MODE GROUP)
endif()

# Each folder is one unit of a unity build, and may include only itself and those before it.
set(folders base config cast comm device parallel fp8 model inspect optim checkpoint train)
foreach(folder ${folders})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(load_cuda|no_cuda|main|kernels)\\.cpp")
  target_sources(fp8check_reference PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()

# Plain loops, written for the compiler to vectorize. Neither math flag changes a result.
set(kernels base/kernels.cpp cast/kernels.cpp)
target_sources(fp8check_reference PRIVATE ${kernels})
set_source_files_properties(${kernels} PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-O3;-fno-trapping-math;-fno-math-errno")

add_executable(fp8check-reference train/main.cpp)
target_link_libraries(fp8check-reference PRIVATE fp8check_reference)
target_precompile_headers(fp8check-reference REUSE_FROM fp8check_reference)
install(TARGETS fp8check-reference RUNTIME DESTINATION bin)

if(with_cuda)
  target_sources(fp8check_reference PRIVATE device/load_cuda.cpp)
  set(gpu_kernels cuda_module/cast.cu cuda_module/decode.cu)
  add_library(fp8check-cuda MODULE cuda_module/module.cpp cuda_module/nccl.cpp ${gpu_kernels})
  # Code for Ampere, Ada and Hopper, and PTX for what comes after.
  set_target_properties(fp8check-cuda PROPERTIES
    CUDA_ARCHITECTURES "80-real;89-real;90" CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Shared)
  set_source_files_properties(${gpu_kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS "--fmad=false;--threads=0;$<$<BOOL:${FP8CHECK_WERROR}>:--Werror=all-warnings>")
  target_include_directories(fp8check-cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(fp8check-cuda PRIVATE LibTorch::cuda fp8check_warnings)
  add_dependencies(fp8check-reference fp8check-cuda)
  install(TARGETS fp8check-cuda LIBRARY DESTINATION lib)
else()
  target_sources(fp8check_reference PRIVATE device/no_cuda.cpp)
endif()

if(FP8CHECK_BUILD_TESTS)
  add_subdirectory(tests)
endif()
