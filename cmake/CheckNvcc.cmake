# Chooses the toolkit's nvcc, with our C++ compiler behind it. If the two cannot compile together,
# LibTorch_CUDA_MISSING says so, where enable_language(CUDA) would end the configuration.
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80)  # for CMake's own checks
endif()

execute_process(
  COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -arch=sm_90 -x cu -E /dev/null
  RESULT_VARIABLE nvcc_status OUTPUT_QUIET ERROR_VARIABLE nvcc_error)
if(NOT nvcc_status EQUAL 0)
  set(LibTorch_CUDA_MISSING "nvcc 11.8 or later must work with ${CMAKE_CUDA_HOST_COMPILER} \
(set CMAKE_CUDA_COMPILER or CMAKE_CUDA_HOST_COMPILER): ${nvcc_status} ${nvcc_error}")
endif()
