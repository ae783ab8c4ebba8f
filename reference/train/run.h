#pragma once

#include <filesystem>

#include "config/config.h"

namespace reference {

// Trains one case and writes its record into `out`: all ranks with the threads transport, and with
// nccl the one that torchrun's variables name. It keeps no state between calls. A rank's failure
// is thrown as RankError.
void run(const Config& config, const std::filesystem::path& out);

}  // namespace reference
