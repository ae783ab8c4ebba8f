#include "train/rendezvous.h"

#include <charconv>
#include <cstdint>
#include <cstdlib>

#include "base/error.h"

namespace reference {
namespace {

std::string variable(const char* name, const char* fallback = nullptr) {
  const char* value = std::getenv(name);
  if (!value && !fallback)
    fail(name, " is not set; with nccl, start the ranks through fp8check or torchrun");
  return value ? value : fallback;
}

int number_variable(const char* name) {
  const std::string text = variable(name);
  int value = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0) {
    fail(name, " is '", text, "'; it must be a whole number");
  }
  return value;
}

}  // namespace

Rendezvous read_rendezvous(int64_t ranks) {
  Rendezvous rendezvous{.rank = number_variable("RANK"),
                        .world_size = number_variable("WORLD_SIZE"),
                        .local_rank = number_variable("LOCAL_RANK"),
                        .address = variable("MASTER_ADDR"),
                        .port = number_variable("MASTER_PORT"),
                        .store_is_served = variable("TORCHELASTIC_USE_AGENT_STORE", "") == "True",
                        .attempt = variable("TORCHELASTIC_RESTART_COUNT", "0")};
  if (rendezvous.port > UINT16_MAX)
    fail("MASTER_PORT is ", rendezvous.port, "; use at most ", UINT16_MAX);
  if (rendezvous.world_size != ranks || rendezvous.rank >= ranks) {
    fail("this is rank ", rendezvous.rank, " of ", rendezvous.world_size, ", but tp * pp * dp is ",
         ranks, "; start that many processes");
  }
  return rendezvous;
}

}  // namespace reference
