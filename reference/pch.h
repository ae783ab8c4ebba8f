// The precompiled header: parsing these takes most of the time that a file needs to compile.
#pragma once

#include <ATen/ATen.h>

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>
