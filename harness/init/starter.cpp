#include "harness/init/starter.h"

namespace fp8check {

Starter make_starter(const StarterRequest& request) {
  std::optional<Starter> known = megatron_starter(request);
  Starter starter = known ? *known : script_starter(request);
  starter.notes.insert(starter.notes.end(), request.line.notes.begin(), request.line.notes.end());
  starter.manifest =
      "# A manifest: how to start your trainer, and what must not change its result.\n" +
      yaml_comments(starter.notes) + starter.manifest;
  starter.case_file =
      "# A case file: one run for each row of the matrix. `fp8check run cases` runs them all.\n"
      "trainer: my-trainer # runners/my-trainer.yaml\n"
      "tier: L0 # L0 every PR, L1 on the label, L2 nightly\n" +
      starter.case_file +
      "# To catch changes over time, delete the next line and run `fp8check golden record cases`.\n"
      "golden: off\n";
  return starter;
}

}  // namespace fp8check
